# The CPU and CUDA images. From the repository's root:
#   docker build -f deploy/Dockerfile -t lookalike .
#   docker build -f deploy/Dockerfile -t lookalike:cuda --target cuda .

FROM rust:1.100-slim-trixie AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin lookalike \
    && cp target/release/lookalike /usr/local/bin/

FROM debian:trixie-slim AS downloader
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates python3-pip

# The binary fetches ONNX Runtime and the weights, and checks their hashes. The weights are not
# needed again once the models have been written from them.
FROM downloader AS cache
COPY --from=build /usr/local/bin/lookalike /usr/local/bin/
ENV LOOKALIKE_CACHE=/opt/lookalike
RUN lookalike doctor --model dinov2-small && lookalike doctor --model dinov2-small-fast \
    && rm -r /opt/lookalike/weights && chmod -R a+rX /opt/lookalike

# The binary fetches the CUDA runtime only where there is a GPU, and a build has none.
FROM downloader AS cuda-libraries
COPY deploy/cuda-requirements.txt /tmp/
RUN pip install --no-deps --no-compile --require-hashes -r /tmp/cuda-requirements.txt \
        --python-version 3.12 --platform manylinux_2_28_x86_64 --platform manylinux_2_27_x86_64 \
        --platform manylinux2014_x86_64 --target /opt/cuda \
    && rm /opt/cuda/onnxruntime/capi/onnxruntime_pybind11_state* \
    && cd /opt/cuda/onnxruntime/capi && ln -s libonnxruntime.so.* libonnxruntime.so

FROM debian:trixie-slim AS base
RUN apt-get update && apt-get install -y --no-install-recommends \
        ca-certificates libheif1 libheif-plugin-dav1d libheif-plugin-libde265 libstdc++6 \
    && rm -r /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/lookalike lookalike \
    && install -d -o lookalike -g lookalike -m 700 /var/lib/lookalike
COPY LICENSE-* /usr/share/doc/lookalike/
COPY --from=cache /opt/lookalike /opt/lookalike
COPY --from=build /usr/local/bin/lookalike /usr/local/bin/
# On these addresses the server refuses to start until it has a key or a client CA.
ENV LOOKALIKE_LISTEN=0.0.0.0:50051 \
    LOOKALIKE_HTTP=0.0.0.0:8080 \
    LOOKALIKE_DATA=/var/lib/lookalike/store \
    LOOKALIKE_CACHE=/opt/lookalike
USER 10001:10001
VOLUME /var/lib/lookalike
EXPOSE 50051 8080
ENTRYPOINT ["lookalike"]
CMD ["serve"]

FROM base AS cuda
COPY --from=cuda-libraries /opt/cuda /opt/cuda
# Some clusters mount the driver at /usr/local/nvidia and leave it to the image to look there.
ENV LOOKALIKE_DEVICE=cuda \
    ORT_DYLIB_PATH=/opt/cuda/onnxruntime/capi/libonnxruntime.so \
    LD_LIBRARY_PATH=/opt/cuda/nvidia/cu13/lib:/opt/cuda/nvidia/cudnn/lib:/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

# Last, so that it is the default target.
FROM base AS cpu
