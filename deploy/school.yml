# A school's site. It dials out to the coordinator and needs no inbound port.
# FEDTUTOR_DATA is the folder that holds the export. docs/joining.md has the steps.

x-site: &site
  image: fedtutor-site
  restart: unless-stopped
  volumes:
    - school:/state
    - ${FEDTUTOR_DATA:?Set FEDTUTOR_DATA to the folder that holds your export}:/data:ro
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]

services:
  site:
    <<: *site
    pull_policy: build
    build:
      context: ..
      dockerfile: Dockerfile.client
      args:
        BASE: ${FEDTUTOR_SITE_BASE:-python:3.12-slim}
    healthcheck:
      test: [CMD-SHELL, "find /state/alive -mmin -1 | grep -q ."]
      interval: 10s
      start_period: 120s

  # The teachers' page and the learning platform's API, on this machine alone: --profile teacher
  teacher:
    <<: *site
    profiles: [teacher]
    pull_policy: never  # `site` builds it.
    command: [site, serve, --host=0.0.0.0, --plain-http]
    ports: ["127.0.0.1:${FEDTUTOR_TEACHER_PORT:-8470}:8470"]

volumes:
  school:
