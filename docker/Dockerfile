# Shardline for CPUs.
#   docker build -f docker/Dockerfile -t shardline .
FROM debian:12-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl
COPY . /src
RUN SHARDLINE_CUDA=0 /src/docker/install.sh /opt/shardline

FROM debian:12-slim
COPY --from=build /opt/shardline /opt/shardline
ENV PATH=/opt/shardline/bin:$PATH
USER 1000:1000
WORKDIR /mnt
CMD ["shardline", "--help"]
