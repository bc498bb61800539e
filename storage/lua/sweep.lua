#!lua flags=allow-oom
-- One bounded step of removing expired rows from each index. Replies 1 if there may be more.
--include partition
--include indexes
local layout = read_layout()
if not layout or layout.format ~= FORMAT then return 0 end

local now, worked = clock(), 0
for _, index in ipairs(layout.indexes) do
  local sweep = KINDS[index.kind].sweep
  if sweep and sweep(index, now / 1000, now) then worked = 1 end
end
return worked
