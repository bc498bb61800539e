#!lua flags=allow-oom
-- Takes one bounded step of removing expired rows from each ledger.
--
--   KEYS    the partition's layout, and the start of its keys
--   ARGV    none
--   reply   1 if there may be more to do, and otherwise 0
--include clock
--include layout
--include ledger_expiry
local layout = read_layout(KEYS[1], KEYS[2])
if not layout then return 0 end

local now, worked = clock(), 0
for _, index in ipairs(layout.indexes) do
  if index.kind == 'ledger' and sweep_ledger(index, now / 1000, now) then worked = 1 end
end
return worked
