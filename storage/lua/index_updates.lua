--include ledger_upsert

-- Brings each index up to date with a write to the record `id`, which is at `key`.
--
--   old, row    the watched fields before and after. `old` is nil for a new record, and a rebuild
--               gives the same for both.
--   deadline    in milliseconds, or nil
--   now         in microseconds
--
-- Returns as how many bytes of a bulk step its slow work counts.
-- An index may keep fields in the records, with names that start with its own and a colon.
local function update_indexes(indexes, journal, key, id, old, row, deadline, now)
  local work = 0
  for i = 1, #indexes do
    local index = indexes[i]
    if index.kind == 'ledger' then
      upsert_row(index, journal, id, old, row, deadline, now)
    elseif index.kind == 'markers' then
      --include markers
      put_marker(index, key, id, old, row, deadline)
    elseif index.kind == 'search' then
      --include search_tokens
      work = work + put_tokens(index, key, id, old, row, deadline)
    end
  end
  return work
end
