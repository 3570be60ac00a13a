#!/bin/sh
# Puts the programs that the tests need into .tools/bin.
#
#   test/tools.sh consul nomad-1.6.3 nomad-1.11.3 etcd coredns golangci-lint
#
# Each comes from PATH; else from conda-forge; else, but for etcd and CoreDNS, from its makers' release.
set -eu

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools

# Each from_* function prints the path of $program at $version, or fails.

from_path() {
	command -v "$name" && return
	found=$(command -v "$program") || return
	"$found" version | grep -q "v$version\$" && echo "$found"
}

from_conda_forge() {
	conda=$(command -v micromamba || command -v mamba || command -v conda) || return
	echo "Installing $program $version from conda-forge" >&2
	rm -rf "$home"
	"$conda" create --yes --quiet --prefix "$home" --override-channels --channel conda-forge "$program=$version" >&2 &&
		echo "$home/bin/$program"
}

from_release() {
	case $program in
	golangci-lint) GOBIN=$home go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version" >&2 || return ;;
	consul | nomad) unpack_hashicorp_release >&2 || return ;;
	*) return 1 ;;
	esac
	echo "$home/$program"
}

unpack_hashicorp_release() (
	echo "Fetching $program $version from its release"
	release=https://releases.hashicorp.com/$program/$version
	archive=${program}_${version}_linux_$(go env GOHOSTARCH).zip
	mkdir -p "$home" && cd "$home" &&
		curl -fsSL -o SHA256SUMS "$release/${program}_${version}_SHA256SUMS" &&
		curl -fsSL -O "$release/$archive" &&
		grep " $archive\$" SHA256SUMS | sha256sum --check --quiet &&
		unzip -oq "$archive" "$program" &&
		rm "$archive"
)

mkdir -p "$tools/bin"
for name; do
	case $name in
	consul) program=consul version=1.7.3 ;;
	nomad-*) program=nomad version=${name#nomad-} ;;
	etcd) program=etcd version=3.4.16 ;;
	coredns) program=coredns version=1.8.4 ;;
	golangci-lint) program=golangci-lint version=2.12.2 ;;
	*)
		echo "$0: unknown tool: $name" >&2
		exit 2
		;;
	esac
	[ -x "$tools/bin/$name" ] && continue

	home=$tools/$program-$version
	if ! path=$(from_path || from_conda_forge || from_release); then
		echo "$0: could not get $program $version." >&2
		echo "Put it on PATH as $name, or install micromamba (for Consul and Nomad, curl and unzip will do), and run this again." >&2
		exit 1
	fi
	ln -sf "$path" "$tools/bin/$name"
done
