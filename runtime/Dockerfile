# From the top of the clone, for a CPU or for TensorRT:
#   docker build -f runtime/Dockerfile -t keyhop:0.4.0 .
#   docker build -f runtime/Dockerfile -t keyhop:0.4.0-tensorrt --build-arg ENGINE=tensorrt .
# Neither has PyTorch, so the config must name a bundle. docs/deploy.md has the rest.
ARG ENGINE=cpu

FROM python:3.11-slim-bookworm AS cpu
WORKDIR /opt/keyhop
COPY . .
RUN pip install --no-cache-dir '.[cpu]'

# This image has the CUDA toolkit, CMake, and TensorRT with its headers.
FROM nvcr.io/nvidia/tensorrt:25.06-py3 AS tensorrt
WORKDIR /opt/keyhop
COPY . .
ENV KEYHOP_PLUGINS=/opt/keyhop/libkeyhop_plugins.so
RUN pip install --no-cache-dir '.[tensorrt]' 'cuda-bindings<13' && keyhop build --plugins

FROM ${ENGINE}
RUN useradd --uid 8420 --create-home --home-dir /var/lib/keyhop keyhop
USER 8420
ENV STATE_DIRECTORY=/var/lib/keyhop
VOLUME /var/lib/keyhop
EXPOSE 8420
HEALTHCHECK --start-period=60s \
    CMD ["python3", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8420/healthz', timeout=5)"]
ENTRYPOINT ["keyhop"]
CMD ["serve", "/etc/keyhop/keyhop.yaml"]
