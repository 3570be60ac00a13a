# shellcheck shell=sh
# Runs in the virtual machine at each boot. It lets the story run commands there, over a link that is never renumbered.

until ip link set eth2 up; do sleep 1; done
ip address add 192.0.2.10/24 dev eth2
exec busybox httpd -f -p 192.0.2.10:80 -h /media/docker
