# The image of the server and the tools. docs/kubernetes.md says how to build and run it.
FROM mambaorg/micromamba:2 AS micromamba

FROM debian:12 AS build
COPY --from=micromamba /bin/micromamba /usr/local/bin/
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates
WORKDIR /source
COPY . .
RUN tools/build-wheel /dist

# --build-context wheel=dist replaces this stage with a wheel that you have built.
FROM scratch AS wheel
COPY --from=build /dist/ /

FROM debian:12-slim
# The Helm chart's hook needs curl and jq, and the server loads the RDMA libraries if it uses them.
RUN apt-get update && \
    apt-get install -y --no-install-recommends python3-venv ca-certificates curl jq \
        ibverbs-providers libibverbs1 librdmacm1 && \
    rm -rf /var/lib/apt/lists
RUN --mount=from=wheel,target=/wheel \
    python3 -m venv /opt/cairn && /opt/cairn/bin/pip install --no-cache-dir /wheel/cairnkv-*.whl && \
    ln -s /opt/cairn/bin/cairn* /usr/local/bin
# The ids are fixed, since volumes outlast an image.
RUN groupadd --gid 7411 cairn && useradd --uid 7411 --gid 7411 --no-create-home cairn && \
    install -d -o cairn -g cairn /run/cairn && install -d -o cairn -g cairn -m 700 /var/lib/cairn
COPY packaging/cairn.conf /etc/cairn/
USER 7411:7411
VOLUME /var/lib/cairn
EXPOSE 7411 7412
ENV CAIRN_SERVER_CONFIG=/etc/cairn/cairn.conf
ENTRYPOINT ["cairn-server"]
