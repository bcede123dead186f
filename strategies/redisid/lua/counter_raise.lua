-- Keeps all later keys of mode=counter above ARGV[2].
local floor = tonumber(ARGV[2])
if not stored and not place then
  return redis.error_reply('MISCONFIGURED there is no counter ' .. KEYS[2] .. ' (check the prefix)')
elseif place and string.find(place, 'tags from', 1, true) then
  return redis.error_reply('MISCONFIGURED this counter is kept under hash tags (set HashTags)')
elseif floor > ceiling then
  return redis.error_reply('MISCONFIGURED the counter cannot go above ' .. text(ceiling) .. ' yet (8 keys for each microsecond since 2024)')
end
raise(floor)
return 1
