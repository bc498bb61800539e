-- Entering a row in a ledger, or bringing its entry up to date.
--
-- `old` and `row` hold the watched fields before and after the write, with false or nil for null.
-- A deadline is in milliseconds, and `now` is in microseconds.
--include decimal
--include pages
--include tags

-- A change or a removal copies whole columns, so they must stay small.
local PAGE_BYTES, LONGEST_TEXT = 32768, 4096

-- Returns the page, the byte offset there and the cells of the row with this id, if it has any.
local function locate_row(ledger, id)
  local place = redis.call('HGET', ledger.stem .. 'places', id)
  if not place then return nil end
  local page, slot = split_place(place)
  local key, width = cells_key(ledger.stem, page), struct.size(ledger.cells)
  local offset = slot * width
  local found = redis.call('GETRANGE', key, decimal(offset), decimal(offset + width - 1))
  if string.byte(found) == slot then return page, offset, {struct.unpack(ledger.cells, found)} end
  -- Earlier rows of the page have gone, so this one has moved up.
  --include whole_pages
  local rows = redis.call('GET', key) or ''
  local position = find_row(rows, slot, width)
  if not position then return nil end
  return page, position * width, {struct.unpack(ledger.cells, rows, position * width + 1)}
end

-- Moves the row between counts and sorted sets, and puts its codes and numbers in `cells`.
-- `old` is nil for a row that the ledger does not have yet.
local function update_cells(ledger, journal, id, old, row, cells, now)
  local stem, tags, numbers, score = ledger.stem, ledger.tags, ledger.numbers, row[ledger.date]
  local rescored = not old or score ~= old[ledger.date]
  if ledger.sets and score and rescored then redis.call('ZADD', stem .. 'all', score, id) end
  for i = 1, #tags do
    local alias = tags[i]
    local value = row[alias]
    local changed = not old or value ~= old[alias]
    if changed then cells[2 + i] = acquire_tag(stem, journal, alias, value) end
    if changed and old then
      release_tag(stem, alias, old[alias], '-1', now)
      local left = set_key(ledger, alias, old[alias])
      if left then redis.call('ZREM', left, id) end
    end
    local joined = value and score and (changed or rescored) and set_key(ledger, alias, value)
    if joined then redis.call('ZADD', joined, score, id) end
  end
  for i = 1, #numbers do
    local value = row[numbers[i]]
    if not old or value ~= old[numbers[i]] then cells[2 + #tags + i] = tonumber(value) or 0 / 0 end
  end
end

-- A string that has grown keeps room to grow further. This frees that room by copying the string
-- onto itself, inside Redis, where a copy is far cheaper than in Lua. An ACL may forbid it.
local function shrink_to_fit(key)
  redis.pcall('BITOP', 'OR', key, key)
end

-- Takes a slot's old text out of a column, and puts its new one at the end.
--
-- Redis's Lua hashes every byte of each string that it makes. A text that changes has usually been
-- written lately, so this works on the tail of a long column where it can.
local function update_text(key, slot, old_text, text)
  local tail = redis.call('GETRANGE', key, '-512', '-1')
  local head_length = #tail < 512 and 0 or redis.call('STRLEN', key) - #tail
  local before, after = tail, ''
  if old_text then
    local first, last = find_entry(tail, slot)
    if not first and head_length > 0 then
      head_length, tail = 0, redis.call('GET', key)
      before, first, last = tail, find_entry(tail, slot)
    end
    if first then before, after = string.sub(tail, 1, first - 1), string.sub(tail, last + 1) end
  end
  if text then
    local fits = #text <= LONGEST_TEXT and head_length + #before + #after + #text <= PAGE_BYTES
    after = after .. MARK .. string.char(slot) .. (fits and text or TOO_LONG)
  end
  if head_length == 0 then return store_column(key, before .. after) end
  local kept = head_length + #before
  if #before + #after < #tail then -- No command cuts a string short.
    redis.call('SET', key, redis.call('GETRANGE', key, '0', decimal(kept - 1)))
  end
  redis.call('SETRANGE', key, decimal(kept), after)
  shrink_to_fit(key)
end

-- Gives the row the next place, and returns its page.
local function append_row(ledger, journal, id, row, deadline, now)
  local stem, texts = ledger.stem, ledger.texts
  local place = redis.call('INCR', stem .. 'appended') - 1
  if redis.call('HSETNX', stem .. 'places', id, decimal(place)) == 0 then
    -- An earlier record of this id has vanished, and has left its row behind.
    --include ledger_delete
    delete_ids(ledger, {id}, now)
    redis.call('HSET', stem .. 'places', id, decimal(place))
  end
  local page, slot = split_place(place)
  local cells, mark = {slot, deadline}, MARK .. string.char(slot)
  update_cells(ledger, journal, id, nil, row, cells, now)
  redis.call('APPEND', cells_key(stem, page), struct.pack(ledger.cells, unpack(cells)))
  local bytes = redis.call('APPEND', text_key(stem, 'id', page), mark .. id)
  for i = 1, #texts do
    local text = row[texts[i]]
    if text then
      local entry = mark .. (#text > LONGEST_TEXT and TOO_LONG or text)
      bytes = bytes + redis.call('APPEND', text_key(stem, texts[i], page), entry)
    end
  end
  if slot == PAGE_ROWS - 1 or bytes > PAGE_BYTES then -- Later rows go to the next page.
    redis.call('SET', stem .. 'appended', decimal((page + 1) * PAGE_ROWS))
    --include whole_pages
    for _, key in ipairs(page_keys(ledger, page)) do shrink_to_fit(key) end
  end
  return page
end

-- `old` is nil for a new record, and `deadline` for one that lasts.
local function upsert_row(ledger, journal, id, old, row, deadline, now)
  deadline = deadline or math.huge
  local page, offset, cells
  if old then page, offset, cells = locate_row(ledger, id) end
  -- The page is due by the row's last deadline already, so only an earlier one is news.
  local is_due_sooner = deadline < (cells and cells[2] or math.huge)
  if cells then
    cells[2] = deadline
    update_cells(ledger, journal, id, old, row, cells, now)
    local packed = struct.pack(ledger.cells, unpack(cells))
    redis.call('SETRANGE', cells_key(ledger.stem, page), decimal(offset), packed)
    local texts = ledger.texts
    for i = 1, #texts do
      local alias = texts[i]
      if row[alias] ~= old[alias] then
        update_text(text_key(ledger.stem, alias, page), cells[1], old[alias], row[alias])
      end
    end
  else
    page = append_row(ledger, journal, id, row, deadline, now)
  end
  local date = row[ledger.date]
  touch_page(ledger.stem, page, now, date and date + 0)
  if is_due_sooner then redis.call('ZADD', ledger.stem .. 'due', 'LT', decimal(deadline), page) end
end
