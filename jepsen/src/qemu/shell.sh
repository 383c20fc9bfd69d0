#!/bin/sh
# The guest's end of the lab's shell: a script in, and its status and output out, each as one line of base64.
exec </dev/ttyS1 >/dev/ttyS1
stty raw -echo
cat /proc/sys/kernel/random/boot_id
while read -r script; do
  # A file and not a pipe, which a program left in the background would hold open.
  sh -ec "$(echo "$script" | base64 -d)" </dev/null >/run/lab-output 2>&1
  echo "$? $(base64 -w0 /run/lab-output)"
  rm /run/lab-output
done
