# The peak bytes at each level, for each device and kind of memory.
#
#     jq -n -f peak.jq TRACE.jsonl

{
  acquire: ["held", 1], release: ["held", -1],
  alloc: ["live", 1], free: ["live", -1],
  tensor_alloc: ["tensor", 1], tensor_free: ["tensor", -1]
} as $changes
| reduce inputs as $event ({now: {}, peak: {}};
    if $event.ev == "gap" then
      error("part of this trace is in summary; use `mempool stats --json`")
    elif $changes[$event.ev] then
      $changes[$event.ev] as [$level, $sign]
      | "\($event.mem) \($event.dev)" as $memory
      | .now[$memory][$level] += $sign * $event.size
      | .peak[$memory][$level] = ([.peak[$memory][$level], .now[$memory][$level]] | max)
    else . end)
| .peak
