# A tag vX.Y.Z publishes, under whoever owns the repository:
#   ghcr.io/OWNER/snigate:X.Y.Z          the image, for amd64 and arm64
#   oci://ghcr.io/OWNER/charts/snigate   the chart, set to use that image
#   a GitHub release                     binaries, manifests, the chart, the kubectl plugin and their checksums
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      registry: ${{ steps.names.outputs.registry }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag, the crate and the chart agree
        id: names
        run: |
          version=${GITHUB_REF_NAME#v}
          expect() {
            grep -qxF "$2" "$1" || { echo "::error file=$1::the tag needs the line: $2"; exit 1; }
          }
          expect Cargo.toml "version = \"$version\""
          expect deploy/helm/snigate/Chart.yaml "version: $version"
          expect deploy/helm/snigate/Chart.yaml "appVersion: \"$version\""
          echo "version=$version" >>"$GITHUB_OUTPUT"
          echo "registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"

  test:
    needs: version
    uses: ./.github/workflows/ci.yml

  build:
    needs: [version, test]
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      IMAGE: ${{ needs.version.outputs.registry }}/snigate:${{ needs.version.outputs.version }}-${{ matrix.arch }}
      ARCHIVE: snigate-${{ needs.version.outputs.version }}-linux-${{ matrix.arch }}.tar.gz
      VERSION: ${{ needs.version.outputs.version }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the image and try it
        run: |
          docker build --tag "$IMAGE" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=$VERSION" .
          docker run --rm --cap-drop ALL "$IMAGE" demo --once
      - name: Pack the same binary
        run: |
          docker build --target binary --output stage .
          cp LICENSE README.md deploy/systemd/snigate.service stage/
          tar -C stage --owner 0 --group 0 -czf "$ARCHIVE" snigate snigate.service LICENSE README.md
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.arch }}
          path: ${{ env.ARCHIVE }}
          if-no-files-found: error
      - name: Push the image
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$IMAGE"

  publish:
    needs: [version, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ needs.version.outputs.registry }}
      VERSION: ${{ needs.version.outputs.version }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: azure/setup-helm@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: binary-*
          merge-multiple: true
          path: dist
      - name: Point the chart and the manifests at the image
        run: |
          sed -i -e '/# No image is published/d' -e "s|^  repository: snigate$|  repository: $REGISTRY/snigate|" \
            deploy/helm/snigate/values.yaml
          scripts/render-manifests
          grep -qF "image: \"$REGISTRY/snigate:$VERSION\"" deploy/manifests/snigate.yaml
          helm package deploy/helm/snigate --destination dist
          sed '/^# No image is published/d' deploy/manifests/snigate.yaml >dist/snigate.yaml
          cp deploy/kubectl-snigate deploy/config.schema.json dist/
          (cd dist && sha256sum -- *) >SHA256SUMS
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          image=$REGISTRY/snigate:$VERSION
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          helm push "dist/snigate-$VERSION.tgz" "oci://$REGISTRY/charts"
          flags=(--verify-tag --generate-notes)
          if [[ $VERSION == *-* ]]; then flags+=(--prerelease); fi
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" dist/* SHA256SUMS
