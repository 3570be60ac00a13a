# build.sh sets the variables, and has install.sh lay out the files in $STAGE.
name: readdress
arch: ${ARCH}
version: ${VERSION}
version_schema: none
release: 1
section: net
priority: optional
maintainer: ${MAINTAINER}
description: |-
  Keeps Consul services on the host's current address
  When an interface gets a new address, or another interface takes over,
  readdress moves the services and checks of the local Consul agent to it.
  It deregisters nothing, and restarts no workload. An agent whose own address
  is lost is restarted on the new one.

contents:
  - {src: "${STAGE}/usr/bin/readdress", dst: /usr/bin/readdress, expand: true}
  - {src: "${STAGE}/usr/lib/systemd/system/*", dst: /usr/lib/systemd/system/, expand: true}
  - {src: "${STAGE}/usr/lib/sysusers.d/*", dst: /usr/lib/sysusers.d/, expand: true}
  - {src: "${STAGE}/usr/share/bash-completion/completions/*", dst: /usr/share/bash-completion/completions/, expand: true}
  - {src: "${STAGE}/usr/share/fish/vendor_completions.d/*", dst: /usr/share/fish/vendor_completions.d/, expand: true}

  - {type: dir, dst: /usr/share/readdress}
  - {src: "${STAGE}/usr/share/readdress/*", dst: /usr/share/readdress/, expand: true}
  - {type: dir, dst: /usr/share/doc/readdress}
  - {src: "${STAGE}/usr/share/doc/readdress/*", dst: /usr/share/doc/readdress/, expand: true}
  - {type: dir, dst: /etc/readdress}
  - {type: dir, dst: /etc/readdress.d}
  - {src: "${STAGE}/etc/readdress.d/readdress.hcl", dst: /etc/readdress.d/readdress.hcl, type: config|noreplace, expand: true}

  - {packager: rpm, src: "${STAGE}/usr/share/zsh/site-functions/*", dst: /usr/share/zsh/site-functions/, expand: true}
  - {packager: rpm, src: "${STAGE}/usr/share/man/man1/readdress.1.gz", dst: /usr/share/man/man1/readdress.1.gz, type: doc, expand: true}

  - {packager: deb, src: "${STAGE}/usr/share/man/man1/*", dst: /usr/share/man/man1/, expand: true}
  - {packager: deb, src: "${STAGE}/usr/share/zsh/site-functions/*", dst: /usr/share/zsh/vendor-completions/, expand: true}
  - {packager: deb, src: "${STAGE}/changelog.gz", dst: /usr/share/doc/readdress/changelog.Debian.gz, expand: true}
  - {packager: deb, src: packaging/lint/lintian-overrides, dst: /usr/share/lintian/overrides/readdress, file_info: {mode: 0644}}

scripts:
  postinstall: packaging/scripts/postinstall.sh
  preremove: packaging/scripts/preremove.sh
  postremove: packaging/scripts/postremove.sh

overrides:
  deb:
    depends: [systemd-sysusers | passwd]

rpm:
  buildhost: reproducible
  group: System/Daemons
