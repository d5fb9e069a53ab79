FROM python:3.11-slim-bookworm AS build
# Debian keeps only a package's latest security update, so a pinned version would soon be gone.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends openjdk-17-jdk-headless \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
RUN python -m venv /opt/twinspark \
    && /opt/twinspark/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim-bookworm
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends openjdk-17-jre-headless procps tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 twinspark \
    && install --directory --owner twinspark /data
COPY --from=build /opt/twinspark /opt/twinspark
COPY jobs /app/jobs
ENV PATH=/opt/twinspark/bin:$PATH TWINSPARK_HOME=/data
USER 1000
WORKDIR /app
# This fetches the connectors' jars, so that a container needs no internet.
ARG TWINSPARK_MAVEN_MIRROR=""
RUN twinspark submit-args
ENTRYPOINT ["tini", "--", "twinspark"]
CMD ["--help"]
