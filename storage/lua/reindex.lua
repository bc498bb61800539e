#!lua
-- Enters some records in the incomplete indexes, and rids them of the fields of retired ones.
-- A row that a writer has already entered is left as it is.
--
--   KEYS    the partition's layout, and the start of its keys
--   ARGV    the layout that the caller expects, its upkeep as `upkeep.py` packs it, and the ids
--   reply   how many ids it dealt with before it had seen much text, or STALE if the layout is another
--include clock
--include index_updates
--include keys
--include layout
--include records
--include stale
--include upkeep
local STEP_BYTES = 65536

local function drop_retired_fields(key, layout)
  local retired = {}
  for _, field in ipairs(redis.call('HKEYS', key)) do
    local owner = string.match(field, '^(%x+):')
    if owner and not index_named(layout, owner) then retired[#retired + 1] = field end
  end
  if retired[1] then redis.call('HDEL', key, unpack(retired)) end
end

if redis.call('GET', KEYS[1]) ~= ARGV[1] then return STALE end
local layout, upkeep = decode_layout(ARGV[1], KEYS[2]), unpack_upkeep(ARGV[2])
local ids, now, work = {unpack(ARGV, 3)}, clock(), 0
for done, id in ipairs(ids) do
  local key = record_key(KEYS[2], id)
  local row = read_record(key, upkeep.watched)
  if row then
    drop_retired_fields(key, layout)
    local deadline = redis.call('PEXPIRETIME', key)
    if deadline < 0 then deadline = nil end
    work = work + update_indexes(upkeep.indexes, upkeep.journal, key, id, row, row, deadline, now)
    for _, value in pairs(row) do work = work + #(value or '') end
    if work > STEP_BYTES then return done end
  end
end
return #ids
