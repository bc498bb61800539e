#!lua flags=no-writes
-- The ids at some places of a ledger, or nil where the row has gone. ARGV: the stem of its keys,
-- the width of a row, then pairs of a page and a string of ascending slots, a byte for each.
--include partition
--include pages
local at, width, ids = ARGV[1], tonumber(ARGV[2]), {}
for i = 3, #ARGV, 2 do
  local page, slots = ARGV[i], ARGV[i + 1]
  local column, from, passed = call('GET', text_key(at, 'id', page)) or '', 1, 0
  local rows = #slots > 4 and call('GET', at .. 'c:' .. page) -- quicker than a GETRANGE for each
  for j = 1, #slots do
    local position = pages.position(at, page, string.byte(slots, j), width, rows)
    if position then
      local start = skip_entries(column, from, position - passed)
      from, passed = skip_entries(column, start, 1), position + 1
      ids[#ids + 1] = start <= #column and string.sub(column, start, from - 2)
    else
      ids[#ids + 1] = false
    end
  end
end
return ids
