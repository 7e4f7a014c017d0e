import static org.quartz.CalendarIntervalScheduleBuilder.calendarIntervalSchedule;
import static org.quartz.CronScheduleBuilder.cronSchedule;
import static org.quartz.DailyTimeIntervalScheduleBuilder.dailyTimeIntervalSchedule;
import static org.quartz.SimpleScheduleBuilder.simpleSchedule;

import java.io.Serializable;
import java.math.BigDecimal;
import java.time.Instant;
import java.time.LocalDate;
import java.util.*;
import java.util.concurrent.CountDownLatch;
import org.quartz.*;
import org.quartz.Calendar;
import org.quartz.DateBuilder.IntervalUnit;
import org.quartz.impl.StdSchedulerFactory;
import org.quartz.impl.calendar.*;
import org.quartz.impl.matchers.GroupMatcher;
import org.quartz.impl.triggers.SimpleTriggerImpl;
import org.quartz.spi.OperableTrigger;

/**
 * Has Quartz fill its tables, run for a moment and be killed. Prints a line for each trigger of the
 * scheduler "shop": its key, and its next 50 fires in milliseconds. Takes a JDBC URL.
 */
public class FillQuartz {
    static final long MINUTE = 60_000, HOUR = 60 * MINUTE, DAY = 24 * HOUR;
    static final long NOW = System.currentTimeMillis(), FAR = at("2060-01-05T08:00:00Z");
    static final CountDownLatch stuck = new CountDownLatch(1);
    static String url;
    static Scheduler shop;

    public static class Plain implements Job {
        public void execute(JobExecutionContext context) {}
    }

    @DisallowConcurrentExecution
    @PersistJobDataAfterExecution
    public static class Counting implements Job {
        public void execute(JobExecutionContext context) {
            JobDataMap data = context.getJobDetail().getJobDataMap();
            data.put("runs", data.getInt("runs") + 1);
        }
    }

    public static class Stuck implements Job {
        public void execute(JobExecutionContext context) {
            stuck.countDown();
            new java.util.concurrent.Semaphore(0).acquireUninterruptibly();
        }
    }

    static class Customer implements Serializable {
        String name = "unseen";
    }

    static class OwnCalendar extends BaseCalendar {}

    static class OwnTrigger extends SimpleTriggerImpl {
        public boolean hasAdditionalProperties() {
            return true;
        }
    }

    public static void main(String[] arguments) throws Exception {
        int status = 1;
        try {
            url = arguments[0];
            fill();
            status = 0;
        } catch (Throwable error) {
            error.printStackTrace();
        }
        System.out.flush();
        Runtime.getRuntime().halt(status);
    }

    static void fill() throws Exception {
        Scheduler texts = scheduler("texts", true);
        texts.addJob(job("mail", Plain.class).usingJobData("to = cc", " café \uD83D\uDE00\n#1\\").build(), false);

        shop = scheduler("shop", false);
        addJobs();
        addCalendars();
        runForAMoment();
        addByHand();
        addAtRandom(new Random(7));
        for (TriggerKey key : shop.getTriggerKeys(GroupMatcher.anyTriggerGroup())) {
            OperableTrigger trigger = (OperableTrigger) shop.getTrigger(key);
            String name = trigger.getCalendarName();
            StringBuilder line = new StringBuilder(key.getGroup() + "/" + key.getName());
            Calendar calendar = name == null ? null : shop.getCalendar(name);
            if (trigger.getNextFireTime() != null) {
                for (Date fire : TriggerUtils.computeFireTimes(trigger, calendar, 50)) {
                    line.append(" ").append(fire.getTime());
                }
            }
            System.out.println(line);
        }
    }

    static Scheduler scheduler(String name, boolean asProperties) throws Exception {
        Properties settings = new Properties();
        Map.of(
            "scheduler.instanceName", name,
            "threadPool.threadCount", "3",
            "jobStore.class", "org.quartz.impl.jdbcjobstore.JobStoreTX",
            "jobStore.driverDelegateClass", "org.quartz.impl.jdbcjobstore.PostgreSQLDelegate",
            "jobStore.isClustered", "true",
            "jobStore.useProperties", "" + asProperties,
            "jobStore.dataSource", "store",
            "dataSource.store.provider", "hikaricp",
            "dataSource.store.driver", "org.postgresql.Driver",
            "dataSource.store.URL", url
        ).forEach((key, value) -> settings.put("org.quartz." + key, value));
        return new StdSchedulerFactory(settings).getScheduler();
    }

    static void addJobs() throws Exception {
        JobDataMap data = new JobDataMap();
        data.put("text", "café \uD83D\uDE00");
        data.put("int", 7);
        data.put("long", 1L << 40);
        data.put("double", 0.5);
        data.put("flag", true);
        data.put("letter", 'x');
        data.put("date", new Date(FAR));
        data.put("instant", Instant.ofEpochMilli(FAR));
        data.put("day", LocalDate.of(2060, 1, 5));
        data.put("price", new BigDecimal("-1234.50"));
        data.put("id", UUID.fromString("f81d4fae-7dec-11d0-a765-00a0c91e6bf6"));
        data.put("unit", IntervalUnit.WEEK);
        data.put("list", new ArrayList<>(List.of(1, "two")));
        data.put("fixed", Arrays.asList("a", "b"));
        data.put("modern", List.of("a", "b"));
        data.put("modernMap", Map.of("a", 1));
        data.put("set", new TreeSet<>(List.of("b", "a")));
        data.put("array", new int[] {1, 2});
        data.put("map", new LinkedHashMap<>(Map.of("inner", new LinkedList<>(List.of(false)))));
        data.put("customer", new Customer());
        data.put("customers", new ArrayList<>(List.of(new Customer())));
        data.put("nothing", (Object) null);
        data.put("bytes", new byte[] {0, -1});
        ArrayList<Object> loop = new ArrayList<>();
        loop.add(loop);
        data.put("loop", loop);
        shop.addJob(job("plain", Plain.class).build(), false);
        shop.addJob(job("typed", Plain.class).withDescription("Has data").setJobData(data).build(), false);
        shop.addJob(job("counting", Counting.class).usingJobData("runs", 0).build(), false);
        shop.addJob(job("stuck", Stuck.class).requestRecovery().build(), false);
    }

    static void addCalendars() throws Exception {
        WeeklyCalendar weekly = new WeeklyCalendar();
        HolidayCalendar holidays = new HolidayCalendar();
        HolidayCalendar tokyo = new HolidayCalendar(TimeZone.getTimeZone("Asia/Tokyo"));
        AnnualCalendar annual = new AnnualCalendar();
        MonthlyCalendar monthly = new MonthlyCalendar();
        for (int day : new int[] {1, 7, 8, 20, 31}) {
            holidays.addExcludedDate(new Date(FAR + day * DAY));
            tokyo.addExcludedDate(new Date(FAR + day * DAY));
            annual.setDayExcluded(new GregorianCalendar(2001, 0, day), true);
            monthly.setDayExcluded(day, true);
        }
        DailyCalendar office = new DailyCalendar("08:30", "18:00");
        office.setInvertTimeRange(true);
        MonthlyCalendar stacked = new MonthlyCalendar(new DailyCalendar(weekly, "12:00", "13:00"));
        stacked.setDayExcluded(14, true);
        shop.addCalendar("weekly", weekly, false, false);
        shop.addCalendar("holidays", holidays, false, false);
        shop.addCalendar("tokyo", tokyo, false, false);
        shop.addCalendar("annual", annual, false, false);
        shop.addCalendar("monthly", monthly, false, false);
        shop.addCalendar("lunch", new DailyCalendar("12:00", "13:30"), false, false);
        shop.addCalendar("office", office, false, false);
        shop.addCalendar("cron", new CronCalendar("* * 0-7 ? * MON-FRI"), false, false);
        shop.addCalendar("stacked", stacked, false, false);
        shop.addCalendar("empty", new MonthlyCalendar(), false, false);
        shop.addCalendar("own", new OwnCalendar(), false, false);
    }

    /** Quartz makes up the fires that these have missed, which gives them real progress. */
    static void runForAMoment() throws Exception {
        long start = NOW - 150 * MINUTE;
        // This is hours away from now, and from any clock change.
        int hour = Math.abs(java.time.LocalTime.now().getHour() - 10) < 4 ? 18 : 10;
        var hourly = simpleSchedule().withIntervalInHours(1).withMisfireHandlingInstructionIgnoreMisfires();
        add(trigger("ran/simple", start, hourly.withRepeatCount(9)).forJob("counting", "billing"));
        add(trigger("ran/last", start, hourly.withRepeatCount(3)));
        add(trigger("ran/interval", start,
            calendarIntervalSchedule().withIntervalInHours(1).withMisfireHandlingInstructionIgnoreMisfires()));
        add(trigger("ran/daily", NOW - 3 * DAY, dailyTimeIntervalSchedule().withIntervalInHours(24)
            .startingDailyAt(new TimeOfDay(hour, 0))
            .withRepeatCount(9).withMisfireHandlingInstructionIgnoreMisfires()));
        add(trigger("ran/stuck", NOW, simpleSchedule()).forJob("stuck", "billing").usingJobData("order", 7));
        shop.start();
        stuck.await();
        for (String name : List.of("simple", "last", "interval", "daily")) {
            TriggerKey key = new TriggerKey(name, "ran");
            while (shop.getTrigger(key).getNextFireTime().getTime() < NOW + 10 * MINUTE
                    || shop.getTriggerState(key) != Trigger.TriggerState.NORMAL) {
                Thread.sleep(20);
            }
        }
        while (shop.getCurrentlyExecutingJobs().size() > 1) {
            Thread.sleep(20);
        }
        shop.standby();
    }

    static void addByHand() throws Exception {
        var nine = cronSchedule("0 0 9 * * ?");
        add(trigger("paused/alone", FAR, nine));
        shop.pauseTrigger(new TriggerKey("alone", "paused"));
        shop.pauseTriggers(GroupMatcher.triggerGroupEquals("paused-group"));
        add(trigger("paused-group/member", FAR, nine));
        add(trigger("DEFAULT/once", FAR + 1, simpleSchedule()).withPriority(9).usingJobData("order", 7L));
        add(trigger("zones/short", FAR, cronSchedule("0 0 9 * * ?").inTimeZone(TimeZone.getTimeZone("PST"))));
        add(trigger("zones/fixed", FAR, cronSchedule("0 0 9 * * ?").inTimeZone(TimeZone.getTimeZone("EST"))));
        add(trigger("zones/offset", FAR, cronSchedule("0 0 9 * * ?").inTimeZone(TimeZone.getTimeZone("GMT+8"))));
        add(trigger("own/calendar", FAR, nine).modifiedByCalendar("own"));
        OwnTrigger own = new OwnTrigger();
        own.setKey(new TriggerKey("kind", "own"));
        own.setJobKey(new JobKey("plain", "billing"));
        own.setStartTime(new Date(FAR));
        shop.scheduleJob(own);

        long spring = at("2060-03-20T00:00:00Z"), autumn = at("2060-10-20T00:00:00Z");
        add(trigger("differs/skipped", spring, cronSchedule("0 30 2 * * ?")));
        add(trigger("differs/repeated", autumn, cronSchedule("0 30 2 * * ?")));
        add(trigger("differs/shifted", spring + 90 * MINUTE, calendarIntervalSchedule().withIntervalInDays(1)));
        add(trigger("differs/month-end", at("2061-01-31T08:00:00Z"), calendarIntervalSchedule().withIntervalInMonths(1)));
    }

    static void addAtRandom(Random random) throws Exception {
        String[] calendars = {null, null, null, "weekly", "holidays", "tokyo", "annual", "monthly",
            "lunch", "office", "cron", "stacked", "empty"};
        String[] crons = {"0 0 0/3 * * ?", "0 15 10 ? * MON-FRI", "30 0/20 9-13 * * ?", "0 0 11 L * ?",
            "0 0 14 ? * 6#3", "0 0 10 15W * ?", "0 0 17 1/3 * ? 2060"};
        String[] zones = {"Europe/Berlin", "UTC", "Europe/London"};
        for (int number = 0; number < 240; number++) {
            long start = FAR + (random.nextInt(10) * 24 + random.nextInt(3)) * HOUR + random.nextInt(2) * 17 * MINUTE;
            int repeats = random.nextBoolean() ? -1 : 30 + random.nextInt(30);
            TimeZone zone = TimeZone.getTimeZone(pick(random, zones));
            ScheduleBuilder<?> schedule = switch (number % 4) {
                case 0 -> cronSchedule(pick(random, crons)).inTimeZone(zone);
                case 1 -> simpleSchedule().withIntervalInMinutes(pick(random, 45, 180, 300, 1440)).withRepeatCount(repeats);
                case 2 -> calendarIntervalSchedule().inTimeZone(zone).withInterval(1 + random.nextInt(3),
                    pick(random, IntervalUnit.HOUR, IntervalUnit.DAY, IntervalUnit.MONTH));
                default -> dailyTimeIntervalSchedule().withIntervalInMinutes(pick(random, 50, 120, 240))
                    .startingDailyAt(new TimeOfDay(7 + random.nextInt(3), 30))
                    .endingDailyAt(new TimeOfDay(pick(random, 15, 17), 30))
                    .onDaysOfTheWeek(pick(random, new Integer[][] {{2, 3, 4, 5, 6}, {1, 4}, {1, 2, 3, 4, 5, 6, 7}}))
                    .withRepeatCount(repeats);
            };
            var builder = trigger("random/" + number, start, schedule).modifiedByCalendar(pick(random, calendars));
            // With no end, Quartz can search for ever for a month that a calendar allows.
            builder.endAt(new Date(start + (random.nextInt(3) == 0 ? 4 + random.nextInt(40) : 5000) * DAY));
            try {
                add(builder);
            } catch (SchedulerException neverFires) {
                // Its calendar leaves out all of its fires.
            }
        }
    }

    static JobBuilder job(String name, Class<? extends Job> code) {
        return JobBuilder.newJob(code).withIdentity(name, "billing").storeDurably();
    }

    static TriggerBuilder<?> trigger(String key, long start, ScheduleBuilder<?> schedule) {
        return TriggerBuilder.newTrigger().withIdentity(key.split("/")[1], key.split("/")[0])
            .forJob("plain", "billing").startAt(new Date(start)).withSchedule(schedule);
    }

    static void add(TriggerBuilder<?> trigger) throws SchedulerException {
        shop.scheduleJob(trigger.build());
    }

    @SafeVarargs
    static <T> T pick(Random random, T... choices) {
        return choices[random.nextInt(choices.length)];
    }

    static long at(String instant) {
        return Instant.parse(instant).toEpochMilli();
    }
}
