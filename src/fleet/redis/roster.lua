-- Who is in the fleet, and which circuits are open.
local processes, circuits, notices = KEYS[1], KEYS[2], KEYS[3]
local PROCESS_LIFE, NOTICE_LIFE, MAX_NOTICES = 3000, 3600000, 1000

if call.op == 'heartbeat' then
  -- A server that is out of memory refuses a script only if its first write adds data.
  redis.call('ZADD', processes, whole(now + PROCESS_LIFE), call.process)
  keep(processes, call.process, PROCESS_LIFE)
  return redis.call('ZCARD', processes)
end

if call.op == 'announce' then
  redis.call('ZADD', circuits, whole(now + call.open_for), call.key)
  redis.call('HSET', notices, call.key, call.notice)
  for _, key in ipairs(redis.call('ZRANGEBYSCORE', circuits, '-inf', whole(now), 'LIMIT', 0, 100)) do
    redis.call('ZREM', circuits, key)
    redis.call('HDEL', notices, key)
  end
  local life = whole(math.max(NOTICE_LIFE, call.open_for))
  redis.call('PEXPIRE', circuits, life)
  redis.call('PEXPIRE', notices, life)
  return
end

local open = {}
local found = redis.call('ZRANGEBYSCORE', circuits, whole(now + 1), '+inf', 'WITHSCORES', 'LIMIT', 0, MAX_NOTICES)
for i = 1, #found, 2 do
  open[#open + 1] = { redis.call('HGET', notices, found[i]) or '', found[i + 1] - now }
end
return open
