-- Inspects or changes a primary's record in mode=counter, and replies with `place`, the number of
-- shards, and a number that no key from the server is above.
-- If `place` is replaced, the counter rises to ARGV[5], and resumes as after a loss if ARGV[6] is 1.
-- ARGV[7]: the client's capacity, or 0.
local floor, resume = tonumber(ARGV[5]), ARGV[6] == '1'
local unused = not stored and top == 0
local historyIsLost = lost and not unused
if (historyIsLost or resume) and clockAhead() then return clockAhead() end

recordBounds(tonumber(ARGV[7]), 0)
local known = math.max(counter, top)
local replaced, newPlace, shards = updateRecord()
if replaced then
  if resume then
    lost, floor = true, math.max(floor, resumePoint(math.max(floor, known)))
  elseif unused and ARGV[2] == '' then
    lost = false -- a primary that joins has lost nothing, so it counts on from the others
  end
  -- Record the server now, or a backup from before its first key could come back unnoticed.
  if ARGV[3] ~= '' and stored and not lost and counter < ceiling then setCounter(counter) end
  if floor > 0 then raise(floor) end
end
return {newPlace, text(shards), text(math.max(known, historyIsLost and resumePoint(known) or 0))}
