# Publishes the image, the chart and the wheel of a tag such as v0.1.0.
# This workflow has never run. Only scripts/package, which it calls, has been tried.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write # for the release that holds the wheel
  packages: write # for the image and the chart

jobs:
  release:
    runs-on: ubuntu-24.04
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        # The upgrade tests run earlier releases from the history.
        with: {persist-credentials: false, fetch-depth: 0}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}

      # Nothing is published until everything has been built.
      - name: Test
        run: make lint test
      - name: Build
        run: |
          registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          image=$registry/plainserve:${GITHUB_REF_NAME#v}
          helm=$(.venv/bin/python -m plainserve_localcluster.binaries kubernetes-helm==4.2.0)
          PATH=$helm:$PATH PYTHON=.venv/bin/python \
            scripts/package "$GITHUB_REF_NAME" "$registry/plainserve" dist
          docker build --tag "$image" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          echo "$helm" >>"$GITHUB_PATH"
          printf 'REGISTRY=%s\nIMAGE=%s\n' "$registry" "$image" >>"$GITHUB_ENV"

      # The image goes first, as the chart names it.
      - name: Publish the image
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$IMAGE"
      - name: Publish the chart
        run: |
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push dist/plainserve-*.tgz "oci://$REGISTRY/charts"
      - name: Publish the wheel
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
