# The image for kuberay.yaml. From the root of the checkout:
#     docker build --file cluster/Dockerfile --tag REGISTRY/tokbin:TAG .
FROM python:3.12-slim-bookworm

COPY CMakeLists.txt LICENSE README.md constraints.txt pyproject.toml /src/
COPY tokbin /src/tokbin

# tokbin is installed by its path, since on PyPI the name is another project. Without the kernel the install fails.
# KubeRay's probes call wget, and ray[default] brings the job server. Debian keeps no old versions to pin.
# hadolint ignore=DL3008,DL3013
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ wget \
    && TOKBIN_REQUIRE_KERNEL=1 pip install --no-cache-dir --constraint /src/constraints.txt '/src[build]' 'ray[default]' \
    && apt-get purge --yes --auto-remove g++ \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 ray

USER 1000
WORKDIR /home/ray
