#!/bin/sh
# Prints the checkout's version, in a form that dpkg and rpm both accept and put in order:
#   1.2.0                              at the tag v1.2.0
#   1.2.0~rc1                          at the tag v1.2.0-rc1
#   1.2.0+git20260102150405.0123abcd   at a later commit; 0.0.0+git... before any tag
# Uncommitted changes add +dirty.
set -eu

if [ ! -e .git ]; then
	echo 0.0.0+unknown
	exit
fi

tag=$(git describe --tags --match 'v[0-9]*' --abbrev=0 2>/dev/null) || tag=
version=$(echo "${tag:-v0.0.0}" | sed 's/^v//; s/-/~/g')
commit=$(git rev-parse HEAD)
if [ -z "$tag" ] || [ "$(git rev-parse "$tag^{commit}")" != "$commit" ]; then
	# The commit's time, since a shallow clone can't count commits.
	time=$(TZ=UTC git log -1 --no-show-signature --format=%cd --date=format-local:%Y%m%d%H%M%S)
	version=$version+git$time.$(printf %.8s "$commit")
fi
git diff --quiet HEAD || version=$version+dirty
echo "$version"
