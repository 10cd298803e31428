# How often each line of Python allocates, and how many bytes over time, most first. It counts
# blocks, or with `--arg ev tensor_alloc`, tensors.
#
#     jq -n -f lines.jq TRACE.jsonl

($ARGS.named.ev // "alloc") as $kind
| reduce inputs as $event ({names: {}, lines: {}};
    if $event.ev == "gap" then
      error("part of this trace is in summary; use `mempool stats --json`")
    elif $event.ev == "stack" and $event.file then
      .names["\($event.id)"] = "\($event.file):\($event.line)"
    elif $event.ev == $kind then
      (.names["\($event.stack)"] // "(no Python line)") as $line
      | .lines[$line] |= {line: $line, count: (.count + 1), bytes: (.bytes + $event.size)}
    else . end)
| [.lines[]] | sort_by(-.bytes)
