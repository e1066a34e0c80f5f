"""The APIs of coding agents. Steps and expectations mean the same in each as in a chat."""

from patcher.smoke.apis.base import Api
from patcher.smoke.apis.messages import MessagesApi
from patcher.smoke.apis.responses import ResponsesApi

APIS: dict[str, Api] = {"messages": MessagesApi(), "responses": ResponsesApi()}
