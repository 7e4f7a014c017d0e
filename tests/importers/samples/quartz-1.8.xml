<?xml version="1.0" encoding="UTF-8"?>
<job-scheduling-data xmlns="http://www.quartz-scheduler.org/xml/JobSchedulingData" version="1.8">
  <schedule>
    <job>
      <name>close</name>
      <job-class>com.example.CloseMonth</job-class>
      <job-listener-ref>audit</job-listener-ref>
      <volatility>true</volatility>
      <durability>false</durability>
      <recover>false</recover>
    </job>
    <trigger>
      <date-interval>
        <name>monthly</name>
        <job-name>close</job-name>
        <volatility>false</volatility>
        <start-time>2040-01-31T18:00:00Z</start-time>
        <repeat-interval>1</repeat-interval>
        <repeat-interval-unit>MONTH</repeat-interval-unit>
      </date-interval>
    </trigger>
  </schedule>
</job-scheduling-data>
