#!/bin/sh
# The machine behind ipmi_sim: its power is the file `power`.
case "$1 $2" in
"get power") read -r state <power && echo "power:$state" ;;
"set power") echo "$3" >power ;;
esac
