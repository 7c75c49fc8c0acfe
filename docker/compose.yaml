# A standalone agent, and an unchanged web server that it registers.
#
#   export AGENT_TOKEN=$(openssl rand -hex 16)
#   docker compose -f docker/compose.yaml up --build --wait
#   curl -H "Authorization: Bearer $AGENT_TOKEN" http://127.0.0.1:8095/v1/services/shop/web/pick
name: polaris-agent

services:
  agent:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    image: polaris-agent
    environment:
      # A published port does not arrive on loopback, so it needs the token.
      POLARIS_AGENT_LISTEN: 0.0.0.0:8095
      POLARIS_AGENT_TOKEN_FILE: /run/secrets/token
      POLARIS_AGENT_SEED: /etc/polaris-agent/demo.yaml
      POLARIS_AGENT_REGISTER: >-
        {"namespace": "shop", "service": "web", "port": 8080, "liveness": {"type": "tcp"}}
    ports:
      - 127.0.0.1:8095:8095
      - 127.0.0.1:8080:8080
    secrets: [token]
    volumes:
      - state:/var/lib/polaris-agent
      - ../config/demo.yaml:/etc/polaris-agent/demo.yaml:ro
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  web:
    image: python:3.13-slim
    command: [python3, -m, http.server, "8080", --directory, /srv]
    init: true
    # As in a pod, the app and its agent share one loopback.
    network_mode: service:agent
    depends_on:
      agent:
        condition: service_healthy

secrets:
  token:
    environment: AGENT_TOKEN

volumes:
  state:
