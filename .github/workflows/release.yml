name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        # The binaries run on this glibc and later ones. They cannot be static, since they load the NVIDIA driver.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable --no-self-update
      - run: cargo build --release --locked --package kernelpack-builder --package kernelpack-capi --package kernelpack-cublas
      - name: Try it
        run: |
          test "$(target/release/kernelpack --version)" = "kernelpack ${GITHUB_REF_NAME#v}"
          target/release/kernelpack build profiles/quickstart.toml --timing model -o "$RUNNER_TEMP/quickstart.kpack"
      - name: Archive it
        run: |
          name=kernelpack-$GITHUB_REF_NAME-$(uname -m)-linux
          mkdir "$name" dist
          cp target/release/kernelpack README.md LICENSE-* "$name"
          tar czf "dist/$name.tar.gz" "$name"
          runtime/install --from target/release "lib$name"
          tar czf "dist/lib$name.tar.gz" "lib$name"
      - name: Build the wheel, and try it
        run: |
          pipx run maturin==1.17.3 build --manifest-path runtime/python/Cargo.toml --out dist
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install dist/*.whl
          test "$("$RUNNER_TEMP/venv/bin/python" -c 'import kernelpack; print(kernelpack.__version__)')" = "${GITHUB_REF_NAME#v}"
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
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: |
          sha256sum ./*.tar.gz ./*.whl >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes ./*.tar.gz ./*.whl SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
