-- Reserves numbers in the default mode, and replies with the second and the position of the first,
-- and with 1 if the server turned out to have no run_id.
--
-- KEYS[2], optional: the daily count. ARGV[2]: the expected `place`. ARGV[3]: how many numbers.
-- ARGV[4]: how many keys that makes. ARGV[5]: a random number below 65536. ARGV[6] and ARGV[7]: the
-- point after the client's last key. ARGV[8]: how many milliseconds ago the client got that key.
--
-- The positions of a second are cut into runs, and a server uses every fourth run: its lane.
--
--   | lane 0 | lane 1 | lane 2 | lane 3 | lane 0 | ...
--
-- A promoted replica leaves the lane of its former primary. So the two never issue the same
-- number, even if both take writes or their clocks differ.
if state[1] ~= ARGV[2] then return {MOVED} end

local RUN, LANES = 131072, 4
local numbers, jitter = ARGV[3] + 0, ARGV[5] + 0

-- While the mark is ahead of the clock, the clock cannot tell what a loss of data took. But the
-- mark then moves more slowly than time, so it is safe to go on from a known point plus the time
-- since. One more second allows for differences between hosts.
local function skipLostKeys(second, position, milliseconds)
  position = position + math.min(math.max(milliseconds, 0), DAY * 1000) * PER_MILLISECOND
  local perSecond = 1000 * PER_MILLISECOND
  return second + 1 + math.floor(position / perSecond), position % perSecond
end

-- CONFIG RESETSTAT erases a replica's history, but not master_replid2. A primary that restarts from a
-- snapshot has that id too. Unlike it, a replica was up before the mark was written, or has a backlog
-- from before its id changed.
local function wasReplica()
  if readReplicaHistory() then return true end
  if not readInfoField('replication', 'master_replid2') then return false end
  local function readNumber(section, name) return (readInfoField(section, name) or 0) + 0 end
  return state[2] and now - readNumber('server', 'uptime_in_seconds') < markSecond or
    readNumber('replication', 'repl_backlog_first_byte_offset') < readNumber('replication', 'second_repl_offset')
end

-- Each field that is read costs time, so one holds both the lane and when it was last checked.
local laneCheck = (state[4] or 0) + 0
local lane = laneCheck % LANES

-- INFO is slow, so we ask which server this is only once in each millisecond of its clock.
-- The count starts again every six days, because a small number is quicker to print.
local millisecond = (now * 1000 + (microsecond - microsecond % 1000) / 1000) % 2 ^ 29
local checking = not state[4] or laneCheck ~= millisecond * LANES + lane
local lacksRunID = false
if checking then
  local recordedRun = state[5]
  local info = recordedRun and redis.pcall('INFO', 'server')
  local sameServer = type(info) == 'string' and string.find(info, '\nrun_id:' .. recordedRun .. '\r', 1, true)
  local run, isMiniredis
  if not sameServer then
    run, isMiniredis = readInfoField('server', 'run_id')
    lacksRunID = not (run or isMiniredis)
  end
  if run and run ~= recordedRun then
    -- A server that was never a replica is the old primary, restarted, and keeps its lane. Lane 0
    -- is left to such servers, because they take it when they restart empty. A replica chooses
    -- among the remaining lanes at random, in case two of them are promoted.
    if wasReplica() then lane = (lane > 0 and lane + jitter % (LANES - 2) or jitter) % (LANES - 1) + 1 end
    if recordedRun and isAfter(markSecond, mark, now, limit) then
      markSecond, mark = skipLostKeys(markSecond, mark, ARGV[1] - redis.call('HGET', KEYS[1], 'host_time'))
    end
    redis.call('HSET', KEYS[1], 'run_id', run, 'lane_check', lane, 'host_time', ARGV[1], 'second', text(markSecond), 'next', text(mark))
  elseif not state[2] then
    redis.call('HSET', KEYS[1], 'second', time[1], 'next', text(mark))
  end
end

-- Start at the latest of the clock, the mark and the client's last key. Without the jitter, keys
-- would be multiples of 2048, and one shard would get all rows.
local second, first = now, clock + jitter
if isAfter(markSecond, mark, second, first) then second, first = markSecond, mark end
local floorSecond, floor = ARGV[6] + 0, ARGV[7] + 0
if isAfter(floorSecond, floor, second, first) then
  second, first = floorSecond, floor
  if isAfter(second, first, now, limit) then
    second, first = skipLostKeys(second, first, tonumber(ARGV[8]))
  end
end
local clockIsBehind = isAfter(second, first, now, limit)

-- Step to the lane's next run unless all the numbers fit into this one.
local intoRun, steps = (first - lane * RUN) % (LANES * RUN), '0'
if intoRun + numbers > RUN then
  first = first - intoRun + LANES * RUN + jitter
  if clockIsBehind then
    -- A step is a quarter of a millisecond. At three in each millisecond, the clock catches up.
    steps = (not checking and redis.call('HGET', KEYS[1], 'steps') or 0) + 1
    if steps >= LANES then return {WAIT, 1000 - microsecond % 1000} end
    redis.call('HSET', KEYS[1], 'steps', steps)
  end
end

if not clockIsBehind and isAfter(second, first + numbers, now, limit) then
  return {WAIT, math.ceil((first + numbers - limit) / PER_MICROSECOND)}
end
if first + numbers >= 2 ^ 31 then second, first = second + 1, lane * RUN end

if second ~= markSecond then redis.call('HSET', KEYS[1], 'second', text(second)) end
if checking then
  redis.call('HSET', KEYS[1], 'next', text(first + numbers), 'lane_check', text(millisecond * LANES + lane), 'host_time', ARGV[1], 'steps', steps)
else
  redis.call('HSET', KEYS[1], 'next', text(first + numbers))
end
if KEYS[2] then redis.pcall('INCRBY', KEYS[2], ARGV[4]) end
return {ISSUED, second, first, lacksRunID and 1 or 0}
