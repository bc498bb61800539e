-- Notes in the journal that a `row` or a `tag` has changed. `journal.py` describes the journal.
local function note_in_journal(journal, kind, name)
  redis.call('XADD', journal.key, 'MAXLEN', '~', journal.length, '*', kind, name)
end
