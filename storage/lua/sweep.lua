#!lua flags=allow-oom
-- One bounded step of removing expired rows from each ledger. Replies 1 if there may be more.
--include partition
--include reading
--include pages
--include tags
--include removal
local layout = read_layout()
if not layout or layout.format ~= FORMAT then return 0 end

local now, worked = clock(), 0
for _, index in ipairs(layout.indexes) do
  if index.kind == 'ledger' and removal.sweep(index, now / 1000, now) then worked = 1 end
end
return worked
