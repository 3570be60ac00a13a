#!/bin/sh
# Lays out readdress under $DESTDIR$PREFIX, for "make install" and for the packages alike.
#
# usage: install.sh BINARY [NATIVE]
# NATIVE prints the man page and completions when BINARY is for another architecture.
set -eu
umask 022

binary=$1
native=${2:-$1}
here=$(dirname "$0")
: "${DESTDIR:=}" "${PREFIX:=/usr/local}"
case $PREFIX in
/usr | /usr/local) : "${SYSCONFDIR:=/etc}" ;;
*) : "${SYSCONFDIR:=$PREFIX/etc}" ;;
esac
root=$DESTDIR$PREFIX

# write PATH COMMAND... installs what the command prints.
write() {
	path=$1
	shift
	mkdir -p "$(dirname "$path")"
	"$@" >"$path"
	chmod 0644 "$path"
}

# relocated FILE prints it with the paths of this installation.
relocated() {
	sed -e "s|/usr/bin/readdress|$PREFIX/bin/readdress|g" \
		-e "s|/usr/share/readdress|$PREFIX/share/readdress|g" \
		-e "s|/etc/readdress|$SYSCONFDIR/readdress|g" "$1"
}

install -D -m 0755 "$binary" "$root/bin/readdress"
write "$root/share/man/man1/readdress.1" "$native" man
write "$root/share/bash-completion/completions/readdress" "$native" completion bash
write "$root/share/zsh/site-functions/_readdress" "$native" completion zsh
write "$root/share/fish/vendor_completions.d/readdress.fish" "$native" completion fish
write "$root/lib/sysusers.d/readdress.conf" cat "$here/systemd/sysusers.conf"

for file in "$here"/systemd/readdress*; do
	write "$root/lib/systemd/system/${file##*/}" relocated "$file"
done
for file in "$here"/examples/*; do
	write "$root/share/readdress/${file##*/}" relocated "$file"
done
for file in "$here"/../docs/*.md; do
	write "$root/share/doc/readdress/${file##*/}" sed 's|](\.\./CHANGELOG|](CHANGELOG|g' "$file"
done

write "$root/share/doc/readdress/CHANGELOG.md" sed 's|](docs/|](|g' "$here/../CHANGELOG.md"

# For tokens and certificates. The sandbox shows it only if it is there when the unit starts.
mkdir -p "$DESTDIR$SYSCONFDIR/readdress"

config=$DESTDIR$SYSCONFDIR/readdress.d/readdress.hcl
[ -e "$config" ] || write "$config" relocated "$here/examples/readdress.hcl"
