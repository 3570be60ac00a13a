#!/bin/sh
# Builds a deb and an rpm for each architecture into $DIST, with their checksums. Nothing in them
# depends on the time, the user or the folder of the build. "make packages" sets the variables.
set -eu
umask 022

: "${VERSION:?}" "${SOURCE_DATE_EPOCH:?}" "${NFPM:?}" "${DIST:?}" "${ARCHES:?}"
export MAINTAINER="readdress maintainers <maintainers@readdress.example>"
export VERSION SOURCE_DATE_EPOCH

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

compile() {
	CGO_ENABLED=0 GOOS=linux GOARCH=$1 go build -trimpath -buildvcs=false \
		-ldflags "-s -w -X main.version=$VERSION" -o "$work/readdress-$1" ./cmd/readdress
}

# Debian requires a changelog in its own format.
changelog() {
	printf 'readdress (%s) unstable; urgency=medium\n\n  * See CHANGELOG.md.\n\n -- %s  %s\n' \
		"$VERSION-1" "$MAINTAINER" "$(date -u -R -d "@$SOURCE_DATE_EPOCH")"
}

native=$(go env GOHOSTARCH)
compile "$native"
mkdir "$work/out"

for ARCH in $ARCHES; do
	STAGE=$work/$ARCH
	export ARCH STAGE
	[ "$ARCH" = "$native" ] || compile "$ARCH"
	DESTDIR=$STAGE PREFIX=/usr SYSCONFDIR=/etc packaging/install.sh "$work/readdress-$ARCH" "$work/readdress-$native"
	gzip -9n "$STAGE/usr/share/man/man1/readdress.1"
	changelog | gzip -9n >"$STAGE/changelog.gz"
	for format in deb rpm; do
		"$NFPM" package --config packaging/nfpm.yaml --packager $format --target "$work/out" >/dev/null
	done
done

(cd "$work/out" && LC_ALL=C sha256sum -- * | LC_ALL=C sort -k 2 >"$work/SHA256SUMS")
mkdir -p "$DIST"
rm -f "$DIST"/readdress_*.deb "$DIST"/readdress-*.rpm
mv "$work"/out/* "$work/SHA256SUMS" "$DIST"
cat "$DIST/SHA256SUMS"
