-- The upkeep of each kind of index. `now` is in microseconds, deadlines are in milliseconds.
--
--   put(index, id, old, row, deadline, now)   after a write; `old` is nil for a new record
--   drop(index, ids, now)                     before their records are removed, if they have any
--   sweep(index, before, now)                 optional: one bounded step of expiry; true if it worked
--include ledger
local KINDS = {ledger = ledger}
