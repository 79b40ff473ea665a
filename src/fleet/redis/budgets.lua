-- Holds and settles spend. KEYS[3] onwards are the accounts, one for each of call.charges.
local holds, settled = KEYS[1], KEYS[2]
local HOLD_LIFE, SETTLED_LIFE, ANSWERED_LIFE = 86400000, 86400000, 300000

---@param i integer
---@param amount number
local function add(i, amount)
  local account, period = KEYS[i + 2], call.charges[i][3]
  -- An account expires with its period. One without a period is kept for good.
  if redis.call('HSETNX', account, 'since', whole(now)) == 1 and period > 0 then
    redis.call('PEXPIRE', account, whole(period))
  end
  if redis.call('HINCRBY', account, 'spent', whole(amount)) < 0 then
    redis.call('HSET', account, 'spent', 0)
  end
end

---@param i integer
---@param field string
---@return number?
local function read(i, field)
  return tonumber(redis.call('HGET', KEYS[i + 2], field))
end

-- The holds that are worth waiting for. They are part of 'spent'.
---@param i integer
---@return number
local function fresh_holds(i)
  return now < (read(i, 'held_at') or 0) + call.patience and read(i, 'held') or 0
end

if call.op == 'spent' then
  return read(1, 'spent') or 0
end
if call.op == 'settled' then
  return math.max(0, (read(1, 'spent') or 0) - fresh_holds(1))
end

-- A settlement whose reply was lost is sent again, for up to a day. One whose reply arrived need only outlast
-- copies that are still on their way.
for _, id in ipairs(call.answered or {}) do
  redis.call('ZADD', settled, 'XX', whole(now + ANSWERED_LIFE), id)
end
if redis.call('ZSCORE', settled, call.id) then
  return
end
local held_until = tonumber(redis.call('ZSCORE', holds, call.id))

if call.op == 'hold' then
  if held_until then
    return
  end
  for i, charge in ipairs(call.charges) do
    -- The period may have been changed since the account was opened.
    if charge[3] > 0 then
      redis.call('PEXPIREAT', KEYS[i + 2], whole((read(i, 'since') or now) + charge[3]))
    else
      redis.call('PERSIST', KEYS[i + 2])
    end
    if (read(i, 'spent') or 0) + charge[1] > charge[2] then
      return i - 1
    end
  end
  for i, charge in ipairs(call.charges) do
    add(i, charge[1])
    redis.call('HSET', KEYS[i + 2], 'held', whole(fresh_holds(i) + charge[1]), 'held_at', whole(now))
  end
  keep(holds, call.id, HOLD_LIFE)
  return
end

for i, charge in ipairs(call.charges) do
  -- A hold from an earlier period, or from before the data was lost, is not in this total.
  local counted = held_until and (read(i, 'since') or math.huge) <= held_until - HOLD_LIFE
  local change = call.used[i] - (counted and charge[1] or 0)
  if change ~= 0 then
    add(i, change)
  end
  if counted then
    redis.call('HSET', KEYS[i + 2], 'held', whole(math.max(0, (read(i, 'held') or 0) - charge[1])))
  end
end
redis.call('ZREM', holds, call.id)
keep(settled, call.id, SETTLED_LIFE)
