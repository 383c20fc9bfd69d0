# Publishes a tag such as v1.2.3. It needs the repository's variable IMAGE, such as HOST/OWNER/picket, and the secrets
# REGISTRY_USER and REGISTRY_PASSWORD for that host. The chart goes to HOST/OWNER/charts.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  IMAGE: ${{ vars.IMAGE }}

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    container:
      image: rust:1.95-bookworm
      # mmdebstrap mounts what a package's scripts need.
      options: --privileged
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - name: Check the tag and the settings
        run: |
          test -n "$IMAGE"
          grep -Fqx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Build
        run: |
          apt-get update -q
          apt-get install -qy --no-install-recommends buildah mmdebstrap rpm
          make dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: azure/setup-helm@v4
      - uses: actions/download-artifact@v4
        with:
          path: built
      - name: Gather both architectures
        run: |
          mkdir dist
          for folder in built/*; do
            (cd "$folder" && sha256sum --check SHA256SUMS && rm SHA256SUMS)
            cp "$folder"/* dist
          done
          (cd dist && sha256sum -- * >../SHA256SUMS)
      - name: Push the images and the chart
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          version=${GITHUB_REF_NAME#v}
          printenv REGISTRY_PASSWORD | buildah login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}"
          printenv REGISTRY_PASSWORD | helm registry login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}"
          for tag in "$version" "$version-agents"; do
            buildah manifest create "both-$tag"
            for archive in dist/picket-"$tag"-image-*.tar.gz; do
              buildah manifest add "both-$tag" "docker-archive:$archive"
            done
            buildah manifest push --all "both-$tag" "docker://$IMAGE:$tag"
          done
          helm push "dist/picket-$version.tgz" "oci://${IMAGE%/*}/charts"
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --notes "See CHANGELOG.md." dist/* SHA256SUMS
