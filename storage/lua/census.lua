#!lua flags=no-writes
-- Reads what the planner asks before it chooses.
--
--   KEYS    the partition's layout, and the start of its keys
--   ARGV    the number of date windows, their bounds, and then for each tag its alias, a number of
--           values and those values. In place of these, `from` and a cursor ask for the next of all.
--   reply   an empty list if there is no layout. Otherwise the layout and the id of the journal's
--           last entry. With a complete ledger there follow its name, the time in milliseconds, how
--           much is overdue, the number of rows, the first and the last date, the count in each
--           window, and for each tag a cursor, values and their entries in the dictionary.
--include clock
--include decimal
--include layout
local SCAN_STEP = '1000'

local text = redis.call('GET', KEYS[1])
if not text then return {} end
local layout = decode_layout(text, KEYS[2])
local index, first = complete_ledger(layout), layout and layout.indexes[1]
local entry = first and redis.call('XREVRANGE', first.stem .. 'journal', '+', '-', 'COUNT', '1')[1]
local position = entry and entry[1] or false
if not index then return {text, position} end

local at, now = index.stem, math.floor(clock() / 1000)
local windows, first_tag = {}, 2 + 2 * ARGV[1]
for i = 2, first_tag - 1, 2 do
  windows[#windows + 1] = redis.call('ZCOUNT', at .. 'all', ARGV[i], ARGV[i + 1])
end

local dictionaries, i = {}, first_tag
while ARGV[i] do
  local alias, cursor, values, counts = ARGV[i], '0', {}, {}
  if ARGV[i + 1] == 'from' then
    local step = redis.call('HSCAN', at .. 'counts:' .. alias, ARGV[i + 2], 'COUNT', SCAN_STEP)
    cursor, i = step[1], i + 3
    for j = 1, #step[2] / 2 do values[j], counts[j] = step[2][2 * j - 1], step[2][2 * j] end
  else
    values, i = {unpack(ARGV, i + 2, i + 1 + ARGV[i + 1])}, i + 2 + ARGV[i + 1]
    if values[1] then counts = redis.call('HMGET', at .. 'counts:' .. alias, unpack(values)) end
  end
  dictionaries[#dictionaries + 1] = {cursor, values, counts}
end

return {
  text,
  position,
  index.name,
  now,
  redis.call('ZCOUNT', at .. 'due', '-inf', '(' .. decimal(now)),
  redis.call('HLEN', at .. 'places'),
  redis.call('ZRANGE', at .. 'all', '0', '0', 'WITHSCORES')[2] or false,
  redis.call('ZRANGE', at .. 'all', '-1', '-1', 'WITHSCORES')[2] or false,
  windows,
  dictionaries,
}
