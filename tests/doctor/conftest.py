from tests.image.services import docker, engine  # noqa: F401
