-- Working on a page whose columns are read whole.
--include pages

-- Returns the keys of all of a page's columns: the cells, the ids, and then the other texts.
local function page_keys(ledger, page)
  local keys = {cells_key(ledger.stem, page), text_key(ledger.stem, 'id', page)}
  for i, alias in ipairs(ledger.texts) do keys[2 + i] = text_key(ledger.stem, alias, page) end
  return keys
end

local function text_at(column, slot)
  local first, last = find_entry(column, slot)
  return first and string.sub(column, first + 2, last)
end

-- Returns the position of the row with this slot among a page's cells, if it is there.
-- A row starts at the position of its slot, and moves up as earlier rows go.
local function find_row(rows, slot, width)
  local low, high = 0, math.min(slot, #rows / width - 1)
  local middle = high
  while low <= high do
    local found = string.byte(rows, middle * width + 1)
    if found == slot then return middle end
    if found < slot then low = middle + 1 else high = middle - 1 end
    middle = math.ceil((low + high) / 2)
  end
end
