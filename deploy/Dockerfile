# From the project's root:  docker build --file deploy/Dockerfile --tag vlmstream .
FROM python:3.11-slim-bookworm

# The engine compiles its CPU kernels when it first runs, and Triton a small launcher.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*

COPY . /source
# For a card or a driver that is too old for CUDA 13:  --build-arg TORCH_BUILD=cu126
ARG TORCH_BUILD
RUN [ -z "$TORCH_BUILD" ] || pip install --no-cache-dir --index-url "https://download.pytorch.org/whl/$TORCH_BUILD" \
    "$(grep -o '^torch==[0-9.]*' /source/constraints.txt | tail -n 1)"
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source && rm -rf /source

RUN useradd --create-home vlmstream && install -d -o vlmstream -m 700 /data
USER vlmstream
ENV VLMSTREAM_DATA_DIR=/data HF_HOME=/data/models XDG_CACHE_HOME=/data/cache
VOLUME /data
EXPOSE 8000

ENTRYPOINT ["vlmstream"]
CMD ["serve", "--lan"]
