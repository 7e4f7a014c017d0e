<?xml version="1.0" encoding="utf-8"?>
<job-scheduling-data xmlns="http://quartznet.sourceforge.net/JobSchedulingData" version="2.0">
  <schedule>
    <job>
      <name>tidy</name>
      <group>shop</group>
      <job-type>Shop.Jobs.Tidy, Shop, Version=1.0.0.0</job-type>
      <durable>true</durable>
      <recover>true</recover>
      <job-data-map><entry><key>days</key><value>30</value></entry></job-data-map>
    </job>
    <trigger>
      <cron>
        <name>mornings</name>
        <job-name>tidy</job-name>
        <job-group>shop</job-group>
        <retry-policy>fixed;3;00:00:30</retry-policy>
        <misfire-instruction>DoNothing</misfire-instruction>
        <cron-expression>0 0 9 * * ?</cron-expression>
        <time-zone>W. Europe Standard Time</time-zone>
      </cron>
    </trigger>
    <trigger>
      <simple>
        <name>often</name>
        <job-name>tidy</job-name>
        <job-group>shop</job-group>
        <start-time>2040-01-01T08:00:00.0000000+08:00</start-time>
        <misfire-instruction>IgnoreMisfirePolicy</misfire-instruction>
        <repeat-count>-1</repeat-count>
        <repeat-interval>10000</repeat-interval>
      </simple>
    </trigger>
    <trigger>
      <calendar-interval>
        <name>weekly</name>
        <job-name>tidy</job-name>
        <job-group>shop</job-group>
        <start-time>2040-01-01T00:00:00Z</start-time>
        <misfire-instruction>InstructionNotSet</misfire-instruction>
        <repeat-interval>2</repeat-interval>
        <repeat-interval-unit>Week</repeat-interval-unit>
      </calendar-interval>
    </trigger>
  </schedule>
</job-scheduling-data>
