#!lua flags=no-writes
-- One bounded step of comparing a ledger with the records. ARGV: the ledger's name, the step and
-- its arguments. A row is judged within one call, so a live writer cannot make it look wrong.
-- Replies with where to resume, then a kind of drift and an id for each finding.
--include partition
--include reading
--include pages
--include seeking
--include tags
local STEP_ROWS, STEP_BYTES, STEP_MEMBERS, STEP_BLOCKS = 48, 262144, '100', 2
-- A key that moves between cluster nodes takes its remaining time along, not its deadline.
local SLACK = 10000 -- milliseconds

local layout, index = read_layout() or {}, nil
for _, each in ipairs(layout.format == FORMAT and layout.indexes or {}) do
  if each.name == ARGV[1] then index = each end
end
if not index then return STALE end

local at, now = index_stem(index.name), math.floor(clock() / 1000)
local reply, steps = {'0'}, {}

local function report(kind, id)
  reply[#reply + 1] = kind
  reply[#reply + 1] = id
end

local function in_set(key, id, score)
  return not index.sets or tonumber(call('ZSCORE', key, id)) == tonumber(score)
end

-- Negative if there is no record.
local function deadline_of(id)
  local deadline = call('PEXPIRETIME', record_key(id))
  return deadline == -1 and math.huge or deadline
end

-- The earliest and latest date that a row in the page's block has had, if there is such a block.
local function bounds(page)
  local version = call('HGET', at .. 'blocks', decimal(page / BLOCK_PAGES))
  if version then return struct.unpack('<dd', version) end
end

local function agrees(id, row, cells, texts)
  local deadline, score = deadline_of(id), row[index.date]
  if deadline > cells[2] + SLACK or cells[2] > deadline + SLACK or not in_set(at .. 'all', id, score) then
    return false
  end
  for i, alias in ipairs(index.tags) do
    local value, code = row[alias], decimal(cells[2 + i])
    local entry = call('HGET', at .. 'counts:' .. alias, value or NULL)
    if not entry then
      return false
    elseif not value then
      if code ~= '0' then return false end
    elseif string.sub(entry, 1, -10) ~= code
      or call('HGET', at .. 'values', alias .. ':' .. code) ~= value
      or value ~= index.common[alias] and not in_set(at .. 's:' .. alias .. ':' .. value, id, score) then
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

-- The rows of a page from a slot on, against their records.
function steps.page(first, page)
  local rows, width = call('GET', at .. 'c:' .. page) or '', struct.size(index.cells)
  local ids, texts, seen, bytes = call('GET', text_key(at, 'id', page)) or '', {}, 0, 0
  for i, alias in ipairs(index.texts) do texts[i] = call('GET', text_key(at, alias, page)) or '' end
  local low, high = bounds(page)
  local due = tonumber(call('ZSCORE', at .. 'due', page)) or math.huge
  for from = 1, #rows - width + 1, width do
    local cells = {struct.unpack(index.cells, rows, from)}
    local id = text_at(ids, cells[1])
    if id and cells[1] >= tonumber(first) then
      if seen == STEP_ROWS or bytes > STEP_BYTES then return decimal(cells[1]) end
      local row = read_record(record_key(id), layout.watched)
      local date = row and tonumber(row[index.date])
      if not row then
        if cells[2] > now + SLACK or due > cells[2] then report('ghost', id) end
      elseif tonumber(call('HGET', at .. 'places', id)) ~= page * PAGE_ROWS + cells[1]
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
  local place = call('HGET', at .. 'places', id)
  if not place then return false end
  local page, slot = split_place(place)
  return bounds(page)
    and search_rows(call('GET', at .. 'c:' .. page) or '', slot, struct.size(index.cells))
    and text_at(call('GET', text_key(at, 'id', page)) or '', slot) == id
end

function steps.records(...)
  for _, id in ipairs({...}) do
    if not has_row(id) and deadline_of(id) > now + SLACK then report('missing', id) end
  end
end

function steps.places(cursor)
  local step = call('HSCAN', at .. 'places', cursor, 'COUNT', STEP_MEMBERS)
  for i = 1, #step[2], 2 do
    local id = step[2][i]
    if call('EXISTS', record_key(id)) == 0 and not has_row(id) then report('ghost', id) end
  end
  return step[1]
end

-- The members of one sorted set, which must each have a row, and the set's value if it has one.
function steps.set(cursor, name)
  local step = call('ZSCAN', at .. name, cursor, 'COUNT', STEP_MEMBERS)
  local alias, value = string.match(name, '^s:([^:]+):(.*)$')
  for i = 1, #step[2], 2 do
    local id = step[2][i]
    if call('EXISTS', record_key(id)) == 0 then
      if not has_row(id) then report('ghost', id) end
    elseif alias and call('HGET', record_key(id), alias) ~= value then
      report('wrong', id)
    end
  end
  return step[1]
end

if ARGV[2] ~= 'counts' then
  reply[1] = steps[ARGV[2]](unpack(ARGV, 3)) or '0'
  return reply
end

-- At one moment: every block's version, the pages of a few that the caller does not have, and a
-- step through a tag's dictionary. ARGV[5] is the versions that it has, packed.
local alias, known, blocks = ARGV[3], cmsgpack.unpack(ARGV[5]), call('HGETALL', at .. 'blocks')
local changed = {}
for i = 1, #blocks, 2 do
  if known[blocks[i]] ~= blocks[i + 1] and #changed < STEP_BLOCKS then
    local keys = {}
    for j = 1, BLOCK_PAGES do keys[j] = at .. 'c:' .. decimal(blocks[i] * BLOCK_PAGES + j - 1) end
    changed[#changed + 1] = {blocks[i], call('MGET', unpack(keys))}
  end
end
return {blocks, changed, unpack(call('HSCAN', at .. 'counts:' .. alias, ARGV[4], 'COUNT', '500'))}
