#!lua flags=allow-oom
-- Removes records with their index entries.
--
--   KEYS    the partition's layout, and the start of its keys
--   ARGV    pairs of an id and the version to expect;
--           the caller's session, the number of this call, and the seconds to keep its receipt
--   reply   a string with the byte 1 for each record removed and 0 for each other, or STALE if the
--           layout has another format. It covers only the first ids if all would take too long.
--
-- The version is '' for any, or one that no record has, to remove only what a vanished record left.
--include clock
--include keys
--include layout
--include ledger_delete
--include markers
--include pages
--include receipts
--include stale

-- Most of the work is in rewriting a ledger's pages, however many rows leave each. So a step goes
-- past STEP_ROWS while its rows lie in few pages, unless there is an index of another kind.
local STEP_ROWS, STEP_PAGES = 32, 4

-- Returns how many of the ids, from the first on, make a short step.
local function step_length(layout, ids)
  local ledger = layout.indexes[1]
  if #ids <= STEP_ROWS or #layout.indexes ~= 1 or ledger.kind ~= 'ledger' then
    return math.min(#ids, STEP_ROWS)
  end
  local seen, pages = {}, 0
  for i, place in ipairs(redis.call('HMGET', ledger.stem .. 'places', unpack(ids))) do
    local page = place and split_place(place)
    if page and not seen[page] then seen[page], pages = true, pages + 1 end
    if pages > STEP_PAGES and i > STEP_ROWS then return i - 1 end
  end
  return #ids
end

local base, session, number, seconds = KEYS[2], unpack(ARGV, #ARGV - 2)

local own_receipt = receipt_key(base, session)
local earlier = earlier_reply(redis.call('GET', own_receipt), number)
if earlier then return earlier end
local layout = read_layout(KEYS[1], base)
if not layout then return STALE end

local asked = {}
for i = 1, (#ARGV - 3) / 2 do asked[i] = ARGV[2 * i - 1] end

local ids, keys, removed = {}, {}, {}
for i = 1, step_length(layout, asked) do
  local key, expected = record_key(base, asked[i]), ARGV[2 * i]
  local version = redis.call('HGET', key, 'v')
  local doomed = not version or expected == '' or expected == version
  if doomed then ids[#ids + 1], keys[#keys + 1] = asked[i], key end
  removed[#removed + 1] = version and doomed and 1 or 0
end

if ids[1] then
  local now = clock()
  for _, index in ipairs(layout.indexes) do -- A search index's fields go with the record.
    if index.kind == 'ledger' then delete_ids(index, ids, now) end
    if index.kind == 'markers' then drop_markers(index, keys, ids) end
  end
  redis.call('UNLINK', unpack(keys))
end
return leave_receipt(own_receipt, number, seconds, string.char(unpack(removed)))
