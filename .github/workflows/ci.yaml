name: ci
on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    strategy:
      matrix:
        include:
          - {kubernetes: 1.34.3, kubelet-root: /var/lib/kubelet}
          - {kubernetes: 1.29.4, kubelet-root: /var/lib/elsewhere/kubelet}
    env:
      KUBE_VERSION: ${{ matrix.kubernetes }}
      KUBELET_ROOT: ${{ matrix.kubelet-root }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false, fetch-depth: 0} # the last release is built from the history
      - run: rustup default 1.95 && rustup component add clippy rustfmt
      # The runner's own containerd is Docker's, which conflicts with the distribution's.
      - run: sudo apt-get remove -y containerd.io
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run

  vm:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      matrix:
        selinux: ["off", enforcing]
    env:
      VM_SELINUX: ${{ matrix.selinux }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false, fetch-depth: 0} # the last release is built from the history
      - run: rustup default 1.95
      - run: sudo apt-get remove -y containerd.io
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" hack/test --vm

  image:
    if: github.ref_type == 'tag'
    needs: [test, vm]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read, packages: write}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Build and push
        env:
          ARCH: ${{ matrix.arch }}
          TOKEN: ${{ github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$version-$ARCH
          docker build --tag "$image" .
          test "$(docker run --rm "$image" --version)" = "csi-projector $version"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$image"

  release:
    needs: image
    runs-on: ubuntu-24.04
    permissions: {contents: read, packages: write}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Publish the image for both architectures, and the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          repository=ghcr.io/${GITHUB_REPOSITORY,,}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker buildx imagetools create --tag "$repository:$version" "$repository:$version"-{amd64,arm64}
          sed -i "s|^  repository: .*|  repository: $repository|" charts/csi-projector/values.yaml
          helm package charts/csi-projector --version "$version" --app-version "$version"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm push "csi-projector-$version.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
