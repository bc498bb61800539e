-- Bring each index up to date with a write to the record `id`.
--
--   old, row    the watched fields before and after, false if null. `old` is false for a new record.
--   deadline    in milliseconds, or nil
--   now         in microseconds
--   work        grows by as how many bytes a slow step counts
--
-- An index may keep fields in the records, with names that start with its own and a colon.

-- `journal.py` describes the journal. A rebuild, which changes no record, gives `old` as `row`.
if $journal and old and old ~= row then
  call('XADD', base .. $journal, 'MAXLEN', '~', $journal_length, '*', 'row', id)
end
--for ledger
do
--include ledger
end
--end ledger
--for markers
do
--include markers
  markers.put($index, id, old, row, deadline)
end
--end markers
--for search
do
--include search
  work = work + search.put($index, id, old, row, deadline)
end
--end search
