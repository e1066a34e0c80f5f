# For users' repositories; docs/ci.md shows how to call it. `make images` runs each step that has an id.
name: Image
on:
  workflow_call:
    inputs:
      patcher:
        description: What pip installs, such as git+https://HOST/OWNER/patcher@TAG
        type: string
        required: true
      images:
        description: 'JSON, such as [{"recipe": "corex", "image": "HOST/NAME:TAG"}]. An item may add "base"'
        type: string
        required: true
      hardware-runner:
        description: The label of a runner with the card. Without one, images are only rehearsed
        type: string
        default: ""
      model:
        description: A model's folder on that runner
        type: string
        default: /model
      smoke-options:
        description: More options for the smoke test on that runner
        type: string
        default: --suite patched
    secrets:
      docker-config:
        description: A config.json with logins for the base's registry and the image's. GHCR needs none
        required: false
permissions:  # The calling job must grant these: a called workflow can only narrow them.
  contents: read
  packages: write
env:
  PATCHER: ${{ inputs.patcher }}
  DOCKER_CONFIG: ${{ github.workspace }}/.docker-for-patcher
  SUFFIX: -candidate-${{ github.run_id }}
jobs:
  build:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        include: ${{ fromJSON(inputs.images) }}
    env:
      RECIPE: ${{ matrix.recipe }}
      BASE: ${{ matrix.base }}
      IMAGE: ${{ matrix.image }}
    steps:
      - uses: actions/checkout@v4
      - &python
        uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - &install
        name: Install patcher and store the logins
        env:
          LOGINS: ${{ secrets.docker-config }}
          TOKEN: ${{ github.token }}
        run: |
          pip install "$PATCHER"
          install -d -m 700 "$DOCKER_CONFIG"
          python - > "$DOCKER_CONFIG/config.json" <<'END'
          import base64, json, os
          config = json.loads(os.environ["LOGINS"].strip() or "{}")
          logins = config.setdefault("auths", {})
          on_github_com = os.environ["GITHUB_SERVER_URL"] == "https://github.com"
          if on_github_com and not any("ghcr.io" in host for host in logins):
              login = f"{os.environ['GITHUB_ACTOR']}:{os.environ['TOKEN']}"
              logins["ghcr.io"] = {"auth": base64.b64encode(login.encode()).decode()}
          print(json.dumps(config))
          END
      - uses: actions/cache@v4
        with:
          path: ~/.cache/patcher
          key: patcher-${{ matrix.recipe }}-${{ github.run_id }}
          restore-keys: patcher-${{ matrix.recipe }}-
      - id: build
        run: patcher image build "$RECIPE" ${BASE:+--base "$BASE"} --rehearse --output "$IMAGE$SUFFIX"

  hardware:
    needs: build
    if: inputs.hardware-runner != ''
    runs-on: ${{ inputs.hardware-runner }}
    permissions:
      packages: read
    strategy:
      max-parallel: 1
      matrix:
        include: ${{ fromJSON(inputs.images) }}
    env:
      IMAGE: ${{ matrix.image }}
      MODEL: ${{ inputs.model }}
      SMOKE_OPTIONS: ${{ inputs.smoke-options }}
    steps:
      - *python
      - *install
      - id: hardware
        run: echo "$SMOKE_OPTIONS" | xargs patcher smoke --image "docker://$IMAGE$SUFFIX" --model "$MODEL" --wait 1800 --keep-log server.log --junit smoke.xml
      - if: always()
        run: rm -rf "$DOCKER_CONFIG"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: smoke-${{ strategy.job-index }}
          path: |
            server.log
            smoke.xml

  publish:
    needs: [build, hardware]
    if: >-
      !cancelled() && needs.build.result == 'success'
      && (needs.hardware.result == 'success' || inputs.hardware-runner == '')
    runs-on: ubuntu-latest
    strategy:
      matrix:
        include: ${{ fromJSON(inputs.images) }}
    env:
      IMAGE: ${{ matrix.image }}
    steps:
      - *python
      - *install
      - id: publish
        run: patcher image copy "$IMAGE$SUFFIX" "$IMAGE"
