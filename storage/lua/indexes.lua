-- The upkeep of each kind of index. `now` is in microseconds, deadlines are in milliseconds.
--
--   put(index, id, old, row, deadline, now)   after a write; `old` is nil for a new record.
--                                             If it was slow, returns as how many bytes that counts.
--   drop(index, ids, now)                     before their records are removed, if they have any
--   sweep(index, before, now)                 optional: one bounded step of expiry; true if it worked
--
-- An index may keep fields in the records, with names that start with its own and a colon.
--include ledger

-- Every call of a script makes its functions anew, so the rarer kinds wait until one is met.
local KINDS = setmetatable({ledger = ledger}, {__index = function(kinds, kind)
--include markers
--include search
  kinds.markers, kinds.search = markers, search
  return rawget(kinds, kind)
end})
