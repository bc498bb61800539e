-- What precedes any change.
--include upkeep

-- Two changes in seven, by the clock, first remove some expired rows. The lag lets those gather.
if now % 7 < 2 * #ARGV then
  local LAG = 50 -- milliseconds
  local before = now / 1000 - LAG
--for ledger
  if call('ZCOUNT', base .. $stem .. 'due', '-inf', decimal(before)) > 0 then
--include removal
    removal.sweep($index, before, now)
  end
--end ledger
end
