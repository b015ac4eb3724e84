# Relay with both agents. Build from the repository's top: docker build -f deploy/Dockerfile .
FROM python:3.13-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        bubblewrap ca-certificates curl git git-lfs make openssh-client procps ripgrep \
    && rm -rf /var/lib/apt/lists/*

# The agents come in their makers' packages. The virtualenv stays off PATH, so no task uses it.
RUN --mount=target=/source \
    python -m venv /opt/relay \
    && /opt/relay/bin/pip install --no-cache-dir --constraint /source/deploy/constraints.txt \
        /source claude-agent-sdk openai-codex-cli-bin \
    && ln -s /opt/relay/bin/relay /opt/relay/lib/python*/site-packages/claude_agent_sdk/_bundled/claude \
        "$(/opt/relay/bin/python -c 'import codex_cli_bin as c; print(c.bundled_codex_path())')" \
        /usr/local/bin/

# A new volume takes its owner from these folders.
RUN groupadd --gid 10001 relay && useradd --create-home --uid 10001 --gid 10001 relay \
    && install -d -o relay -g relay -m 700 \
        /var/lib/relay /var/lib/logins /var/lib/logins/codex /var/lib/logins/claude

ENV RELAY_HOME=/var/lib/relay \
    CODEX_HOME=/var/lib/logins/codex \
    CLAUDE_CONFIG_DIR=/var/lib/logins/claude
USER 10001:10001
WORKDIR /home/relay
CMD ["relay", "runner", "start"]
