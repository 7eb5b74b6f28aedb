#!/usr/bin/env bash
# Run one part of a compile farm in the foreground. README.md shows how the parts fit together.
set -euo pipefail

fail() {
  echo "error: $1" >&2
  exit 2
}

case "${1-}:$#" in
  keys:2 | scheduler:3 | worker:4) ;;
  *) fail "usage: farm.sh keys DIR | scheduler DIR IP:PORT | worker DIR IP:PORT SCHEDULER_URL" ;;
esac
role=$1 keys=$2 address=${3-} scheduler=${4-}
command -v sccache-dist >/dev/null || fail "sccache-dist is not on PATH; it is in buildkit's environment"

if [[ $role == keys ]]; then
  umask 077
  set -o noclobber
  mkdir -p -- "$keys"
  sccache-dist auth generate-shared-token >"$keys/client-token"
  sccache-dist auth generate-jwt-hs256-key >"$keys/worker-key"
  exit
fi

[[ $address =~ ^[][0-9a-f.:]+:[0-9]+$ ]] || fail "$address is not IP:PORT; sccache-dist takes no host names"
worker_key=$(<"$keys/worker-key")
state=${FARM_STATE:-/var/tmp/buildkit-farm-$UID}/$role-${address##*:}
[[ $state$scheduler != *\'* ]] || fail "FARM_STATE and the scheduler's URL cannot hold a quote"
(umask 077 && mkdir -p -- "$state")
[[ -O $state/.. && -O $state ]] || fail "$state belongs to another user; set FARM_STATE"
export SCCACHE_NO_DAEMON=1 SCCACHE_LOG=${SCCACHE_LOG:-info}

if [[ $role == scheduler ]]; then
  client_token=$(<"$keys/client-token")
  cat >"$state/config.toml" <<END
public_addr = '$address'
client_auth = { type = 'token', token = '$client_token' }
server_auth = { type = 'jwt_hs256', secret_key = '$worker_key' }
END
  exec sccache-dist scheduler --config "$state/config.toml"
fi

((EUID == 0)) || fail "a worker mounts an overlay for each compile, so it must run as root"
bwrap=$(command -v bwrap) || fail "a worker needs bubblewrap: apt-get install bubblewrap"
# sccache-dist makes a worker's token from a scheduler's configuration, which keeps the key off the command line.
cat >"$state/key.toml" <<END
public_addr = '$address'
client_auth = { type = 'token', token = 'unused' }
server_auth = { type = 'jwt_hs256', secret_key = '$worker_key' }
END
token=$(sccache-dist auth generate-jwt-hs256-server-token --config "$state/key.toml" --server "$address")
cat >"$state/config.toml" <<END
public_addr = '$address'
scheduler_url = '$scheduler'
scheduler_auth = { type = 'jwt_token', token = '$token' }
cache_dir = '$state/toolchains'
builder = { type = 'overlay', build_dir = '$state/build', bwrap_path = '$bwrap' }
END
exec sccache-dist server --config "$state/config.toml"
