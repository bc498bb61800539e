#!lua flags=no-writes
-- What the planner asks before it chooses: the layout, the id of the journal's last entry, and
-- sizes from the complete ledger.
-- ARGV: the number of date windows, their bounds, and then for each tag its alias, a number of
-- values and those values. In place of the values, `from` and a cursor ask for the next of all.
--include partition
local SCAN_STEP = '1000'

local text = call('GET', KEYS[1])
if not text then return {} end
local layout, index = cjson.decode(text), nil
for _, each in ipairs(layout.format == FORMAT and layout.indexes or {}) do
  if each.kind == 'ledger' and each.complete then index = each end
end
local first = layout.format == FORMAT and layout.indexes[1]
local entry = first and call('XREVRANGE', index_stem(first.name) .. 'journal', '+', '-', 'COUNT', '1')[1]
local position = entry and entry[1] or false
if not index then return {text, position} end

local at, now = index_stem(index.name), math.floor(clock() / 1000)
local windows, first_tag = {}, 2 + 2 * ARGV[1]
for i = 2, first_tag - 1, 2 do
  windows[#windows + 1] = call('ZCOUNT', at .. 'all', ARGV[i], ARGV[i + 1])
end

local dictionaries, i = {}, first_tag
while ARGV[i] do
  local alias, cursor, values, counts = ARGV[i], '0', {}, {}
  if ARGV[i + 1] == 'from' then
    local step = call('HSCAN', at .. 'counts:' .. alias, ARGV[i + 2], 'COUNT', SCAN_STEP)
    cursor, i = step[1], i + 3
    for j = 1, #step[2] / 2 do values[j], counts[j] = step[2][2 * j - 1], step[2][2 * j] end
  else
    values, i = {unpack(ARGV, i + 2, i + 1 + ARGV[i + 1])}, i + 2 + ARGV[i + 1]
    if values[1] then counts = call('HMGET', at .. 'counts:' .. alias, unpack(values)) end
  end
  dictionaries[#dictionaries + 1] = {cursor, values, counts}
end

return {
  text,
  position,
  index.name,
  now,
  call('ZCOUNT', at .. 'due', '-inf', '(' .. decimal(now)),
  call('HLEN', at .. 'places'),
  call('ZRANGE', at .. 'all', '0', '0', 'WITHSCORES')[2] or false,
  call('ZRANGE', at .. 'all', '-1', '-1', 'WITHSCORES')[2] or false,
  windows,
  dictionaries,
}
