#!lua flags=no-writes
-- Takes one bounded step of comparing a ledger with the records. A row is judged within one call,
-- so a live writer cannot make it look wrong.
--
--   KEYS    the partition's layout, and the start of its keys
--   ARGV    the ledger's name, and then one of these steps with its arguments:
--             records <id>...    page <first slot> <page>    places <cursor>    set <cursor> <name>
--             counts <alias> <cursor> <the versions of the blocks that the caller has, packed>
--   reply   where to resume, and then a kind of drift and an id for each finding. For `counts` it is
--           every block's version, the pages of a few that the caller lacks, and a cursor and entries
--           from the tag's dictionary. It is STALE if the ledger was retired.
--include clock
--include decimal
--include keys
--include layout
--include pages
--include records
--include stale
--include tags
--include whole_pages
local STEP_ROWS, STEP_BYTES, STEP_MEMBERS, STEP_BLOCKS = 48, 262144, '100', 2
-- A key that moves between cluster nodes takes its remaining time along, not its deadline.
local SLACK = 10000 -- milliseconds

local layout = read_layout(KEYS[1], KEYS[2])
local index = index_named(layout, ARGV[1])
if not index then return STALE end

local at, now = index.stem, math.floor(clock() / 1000)
local reply, steps = {'0'}, {}

local function report(kind, id)
  reply[#reply + 1] = kind
  reply[#reply + 1] = id
end

local function in_set(key, id, score)
  return not key or tonumber(redis.call('ZSCORE', key, id)) == tonumber(score)
end

-- The deadline is negative if there is no record.
local function deadline_of(id)
  local deadline = redis.call('PEXPIRETIME', record_key(KEYS[2], id))
  return deadline == -1 and math.huge or deadline
end

-- Returns the earliest and latest date that a row in the page's block has had, if there is one.
local function bounds(page)
  local version = redis.call('HGET', at .. 'blocks', decimal(page / BLOCK_PAGES))
  if version then return struct.unpack('<dd', version) end
end

local function agrees(id, row, cells, texts)
  local deadline, score = deadline_of(id), row[index.date]
  if deadline > cells[2] + SLACK or cells[2] > deadline + SLACK
    or not in_set(index.sets and at .. 'all', id, score) then
    return false
  end
  for i, alias in ipairs(index.tags) do
    local value, code = row[alias], decimal(cells[2 + i])
    local entry = redis.call('HGET', at .. 'counts:' .. alias, value or NULL)
    if not entry then
      return false
    elseif not value then
      if code ~= '0' then return false end
    elseif string.sub(entry, 1, -10) ~= code
      or redis.call('HGET', at .. 'values', alias .. ':' .. code) ~= value
      or not in_set(set_key(index, alias, value), id, score) then
      return false
    end
  end
  for i, alias in ipairs(index.numbers) do
    local cell = cells[2 + #index.tags + i]
    if (cell == cell and cell or nil) ~= tonumber(row[alias]) then return false end
  end
  for i, alias in ipairs(index.texts) do
    local text = text_at(texts[i], cells[1]) or false
    if text ~= row[alias] and not (text == TOO_LONG and row[alias]) then return false end
  end
  return true
end

-- Checks the rows of a page, from a slot on, against their records.
function steps.page(first, page)
  local rows, width = redis.call('GET', cells_key(at, page)) or '', struct.size(index.cells)
  local ids, texts, seen, bytes = redis.call('GET', text_key(at, 'id', page)) or '', {}, 0, 0
  for i, alias in ipairs(index.texts) do texts[i] = redis.call('GET', text_key(at, alias, page)) or '' end
  local low, high = bounds(page)
  local due = tonumber(redis.call('ZSCORE', at .. 'due', page)) or math.huge
  for from = 1, #rows - width + 1, width do
    local cells = {struct.unpack(index.cells, rows, from)}
    local id = text_at(ids, cells[1])
    if id and cells[1] >= tonumber(first) then
      if seen == STEP_ROWS or bytes > STEP_BYTES then return decimal(cells[1]) end
      local row = read_record(record_key(KEYS[2], id), layout.watched)
      local date = row and tonumber(row[index.date])
      if not row then
        if cells[2] > now + SLACK or due > cells[2] then report('ghost', id) end
      elseif tonumber(redis.call('HGET', at .. 'places', id)) ~= page * PAGE_ROWS + cells[1]
        or due > cells[2]
        or low and date and (date < low or date > high)
        or not agrees(id, row, cells, texts) then
        report('wrong', id)
      end
      seen = seen + 1
      for _, value in pairs(row or {}) do bytes = bytes + #(value or '') end
    end
  end
end

local function has_row(id)
  local place = redis.call('HGET', at .. 'places', id)
  if not place then return false end
  local page, slot = split_place(place)
  return bounds(page)
    and find_row(redis.call('GET', cells_key(at, page)) or '', slot, struct.size(index.cells))
    and text_at(redis.call('GET', text_key(at, 'id', page)) or '', slot) == id
end

function steps.records(...)
  for _, id in ipairs({...}) do
    if not has_row(id) and deadline_of(id) > now + SLACK then report('missing', id) end
  end
end

function steps.places(cursor)
  local step = redis.call('HSCAN', at .. 'places', cursor, 'COUNT', STEP_MEMBERS)
  for i = 1, #step[2], 2 do
    local id = step[2][i]
    if redis.call('EXISTS', record_key(KEYS[2], id)) == 0 and not has_row(id) then report('ghost', id) end
  end
  return step[1]
end

-- Each member of a sorted set must have a row, and the set's value if it has one.
function steps.set(cursor, name)
  local step = redis.call('ZSCAN', at .. name, cursor, 'COUNT', STEP_MEMBERS)
  local alias, value = string.match(name, '^s:([^:]+):(.*)$')
  for i = 1, #step[2], 2 do
    local id = step[2][i]
    if redis.call('EXISTS', record_key(KEYS[2], id)) == 0 then
      if not has_row(id) then report('ghost', id) end
    elseif alias and redis.call('HGET', record_key(KEYS[2], id), alias) ~= value then
      report('wrong', id)
    end
  end
  return step[1]
end

if ARGV[2] ~= 'counts' then
  reply[1] = steps[ARGV[2]](unpack(ARGV, 3)) or '0'
  return reply
end

-- The versions, the pages and the counts are all of one moment.
local alias, known, blocks = ARGV[3], cmsgpack.unpack(ARGV[5]), redis.call('HGETALL', at .. 'blocks')
local changed = {}
for i = 1, #blocks, 2 do
  if known[blocks[i]] ~= blocks[i + 1] and #changed < STEP_BLOCKS then
    local keys = {}
    for j = 1, BLOCK_PAGES do keys[j] = cells_key(at, decimal(blocks[i] * BLOCK_PAGES + j - 1)) end
    changed[#changed + 1] = {blocks[i], redis.call('MGET', unpack(keys))}
  end
end
return {blocks, changed, unpack(redis.call('HSCAN', at .. 'counts:' .. alias, ARGV[4], 'COUNT', '500'))}
