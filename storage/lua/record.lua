-- `old`: the version and the watched fields of the record at `key`, or false if there is none.
local old = call('EXISTS', key) == 1 and call('HMGET', key, 'v', unpack($aliases))
old = old and old[1] and {
  v = old[1],
--for watched
  [$alias] = old[1 + $number],
--end watched
}
