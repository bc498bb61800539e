-- Columns, in pages of up to 128 rows. `at` is the stem of the index's keys.
--
--   c:<page>           fixed-width rows, each starting with its slot in the page
--   x:<alias>:<page>   for each row that has a value: byte 255, its slot, and the text,
--                      or byte 253 for a text that is left to the record
--   places             id -> page * 128 + slot
--   blocks             page // 128 -> its version, for readers' caches: bounds on the dates of
--                      its rows, and when a page there last changed
--
-- A row never leaves its page, so a reader of one page after another meets it exactly once.
-- Removing a row (`removal.lua`) closes the gap, so memory follows the live rows.
local PAGE_ROWS, PAGE_BYTES, BLOCK_PAGES, LONGEST_TEXT = 128, 32768, 128, 4096
local MARK, TOO_LONG = '\255', '\253' -- no UTF-8 holds these bytes

local function text_key(at, alias, page)
  return at .. 'x:' .. alias .. ':' .. page
end

local function split_place(place)
  return decimal(place / PAGE_ROWS), place % PAGE_ROWS
end

-- Give the page's block a new version, with bounds that take in `date` if there is one.
local function touch_page(at, page, now, date)
  local blocks, block = at .. 'blocks', decimal(page / BLOCK_PAGES)
  local version, low, high = call('HGET', blocks, block), date or 0, date or 0
  if version then low, high = struct.unpack('<dd', version) end
  if date and date < low then low = date elseif date and date > high then high = date end
  call('HSET', blocks, block, struct.pack('<ddd', low, high, now))
end
